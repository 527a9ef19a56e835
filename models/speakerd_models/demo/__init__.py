"""The demo's clips, which scripts/make_demo_clips.py synthesises."""

from pathlib import Path

from speakerd.engine.units import Audio
from speakerd.ingest.files import read_audio

CLIPS = {
    name: Path(__file__).parent / f"{name}.opus"
    for name in ("enrolment", "owner", "impostor", "impostor-enrolment", "similar")
}
REHEARSAL_S = 2


def rehearsal() -> Audio:
    """A little speech, for a daemon to warm up on."""
    samples, rate = read_audio(CLIPS["owner"])
    return Audio(samples[: REHEARSAL_S * rate], rate)
