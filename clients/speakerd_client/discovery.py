"""Finds the daemon that serves a data folder."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

ADDRESS_FILE = "control.url"  # locked for as long as its daemon runs
CONSOLE_TOKEN_FILE = "console.token"
STARTING_S = 120


def default_data_dir() -> Path:
    if chosen := os.environ.get("SPEAKERD_DATA_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "speakerd"


def running_daemon(data_dir: Path) -> str | None:
    """The address of its control socket. A daemon that is still starting is waited for."""
    deadline = time.monotonic() + STARTING_S
    with suppress(FileNotFoundError), (data_dir / ADDRESS_FILE).open(encoding="utf-8") as file:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                break
            if url := file.read().strip():
                return url
            time.sleep(0.05)
    return None
