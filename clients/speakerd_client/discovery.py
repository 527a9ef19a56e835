"""Finds the daemon that serves a data folder."""

import fcntl
import os
from pathlib import Path

ADDRESS_FILE = "control.url"  # locked for as long as its daemon runs


def default_data_dir() -> Path:
    if chosen := os.environ.get("SPEAKERD_DATA_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "speakerd"


def running_daemon(data_dir: Path) -> str | None:
    """The address of its control socket."""
    try:
        with (data_dir / ADDRESS_FILE).open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip() or None
    except FileNotFoundError:
        pass
    return None
