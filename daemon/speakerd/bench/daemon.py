"""A daemon in a process of its own, with every listener on loopback, and what it costs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from speakerd.errors import InputError
from speakerd_client.discovery import running_daemon


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def family_cpu_s(process: psutil.Process) -> float:
    return float(sum(sum(each.cpu_times()[:2]) for each in _family(process)))


class Running(NamedTuple):
    url: str
    process: psutil.Process
    ready_s: float

    def cpu_s(self) -> float:
        return family_cpu_s(self.process)

    def memory_mb(self) -> float:
        """Resident, with what workers share counted for each."""
        return sum(each.memory_info().rss for each in _family(self.process)) / 1e6

    def open_files(self) -> int:
        return sum(each.num_fds() for each in _family(self.process))


@contextmanager
def serving(data_dir: Path, options: Sequence[str] = (), workers: int = 1) -> Iterator[Running]:
    """Where the system allows it, the daemon gets a core for each worker, and this process any that are left."""
    listeners = [part for name in ("rtp", "audiosocket", "http") for part in (f"--{name}", "127.0.0.1:0")]
    command = [sys.executable, "-m", "speakerd", "serve", "--data-dir", str(data_dir), "--log-level", "error"]
    command += [*listeners, "--max-streams", "100000", "--workers", str(workers), *options]
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if pinned := len(cores) > workers:
        os.sched_setaffinity(0, cores[:workers])
    environment = {name: value for name, value in os.environ.items() if name != "SPEAKERD_CONFIG"}
    started = time.monotonic()
    with subprocess.Popen(command, env=environment) as process:
        try:
            if pinned:
                os.sched_setaffinity(0, cores[workers:])
            while not (url := running_daemon(data_dir)):
                if process.poll() is not None:
                    raise InputError("the daemon did not start")
                time.sleep(0.02)
            yield Running(url, psutil.Process(process.pid), time.monotonic() - started)
        finally:
            process.terminate()
            if pinned:
                os.sched_setaffinity(0, cores)
