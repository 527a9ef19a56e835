"""One daemon for each data folder, and the address at which clients find it."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq

from speakerd.errors import InputError
from speakerd_client.discovery import ADDRESS_FILE

LOCK_TRIES = 10  # a client that looks for the daemon holds the lock for a moment


@contextmanager
def hold(data_dir: Path) -> Iterator[Callable[[str], None]]:
    """Lock the folder, and give the function that announces the control socket."""
    with open(os.open(data_dir / ADDRESS_FILE, os.O_RDWR | os.O_CREAT, 0o600), "wb", buffering=0) as file:
        for _ in range(LOCK_TRIES):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.02)
        else:
            raise InputError(f"a daemon is already running for {data_dir}")
        file.truncate()

        def announce(url: str) -> None:
            file.write(f"{url}\n".encode())

        yield announce


@contextmanager
def socket_folder(data_dir: Path, private: bool) -> Iterator[Path]:
    """An owner-only folder: `run` in the data folder, where the system allows a socket's path to be that long."""
    folder = data_dir.absolute() / "run"
    if private or len(os.fsencode(folder / "control")) >= zmq.IPC_PATH_MAX_LEN:
        with tempfile.TemporaryDirectory(prefix="speakerd-") as temporary:
            yield Path(temporary)
    else:
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(0o700)
        yield folder
