"""The demo's clips, which scripts/make_demo_clips.py synthesises."""

from pathlib import Path

CLIPS = {name: Path(__file__).parent / f"{name}.opus" for name in ("enrolment", "owner", "impostor")}
