"""Root runs commands on the data folder of a service, whose own user must be able to read what they write."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_WRITTEN = ("speakers.sqlite", "bundle", "run", "control.url", "console.token", "http.token")


def _give(name: str, folder: int, owner: os.stat_result) -> None:
    """The owner could have put a link there, so none is followed."""
    with suppress(OSError):
        entry = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            facts = os.fstat(entry)
            if stat.S_ISDIR(facts.st_mode):
                for child in os.listdir(entry):
                    _give(child, entry, owner)
            if facts.st_uid == 0 and (stat.S_ISDIR(facts.st_mode) or facts.st_nlink == 1):
                os.fchown(entry, owner.st_uid, owner.st_gid)
        finally:
            os.close(entry)


def hand_back(data_dir: Path) -> None:
    """For the end of a command: closing the store's file would drop the locks that this process has on it."""
    if os.geteuid() == 0 and data_dir.is_dir() and (owner := data_dir.stat()).st_uid != 0:
        folder = os.open(data_dir, os.O_RDONLY)
        for name in _WRITTEN:
            _give(name, folder, owner)
        os.close(folder)
