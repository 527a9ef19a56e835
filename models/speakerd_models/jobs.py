"""Long work: spread over processes, shown as progress, and safe to interrupt."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from rich.progress import track
from threadpoolctl import threadpool_limits

PLAIN_PROGRESS_S = 30


def progress[Job](items: Iterable[Job], label: str, total: int) -> Iterator[Job]:
    """Show a bar on a terminal, and a line now and then in a log."""
    if sys.stdout.isatty():
        yield from track(items, label, total=total)
        return
    shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if done == total or time.monotonic() - shown > PLAIN_PROGRESS_S:
            shown = time.monotonic()
            print(f"{label}: {done}/{total}", flush=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # for the libraries that are yet to be loaded


def run_jobs[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], label: str, processes: int
) -> Iterator[Result]:
    """Yield `work(job)` for each job, in order."""
    if processes == 1 or len(jobs) <= 1:
        yield from progress(map(work, jobs), label, len(jobs))
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from progress(pool.map(work, jobs), label, len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Give a name to write to that becomes `path` only once the writing is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
