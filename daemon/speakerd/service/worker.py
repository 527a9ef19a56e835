"""A desk, as the event loop reaches it: on a thread, or in a process."""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from speakerd.service.desk import Desk, Outcome, Setup, Tick
from speakerd.service.logs import configure_logs

_own = threading.local()


def _open(setup: Setup) -> int:
    _own.desk = Desk(setup)
    return os.getpid()


def _tick(tick: Tick) -> Outcome:
    return _own.desk.tick(tick)


def _close() -> None:
    if desk := vars(_own).pop("desk", None):
        desk.close()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _start_process() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends them to the whole group
        signal.signal(number, signal.SIG_IGN)
    configure_logs("error")
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


class Worker:
    """Its methods raise BrokenExecutor once its process has died."""

    def __init__(self, own_process: bool) -> None:
        self.pid = 0
        self._executor: Executor = (
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_process)
            if own_process
            else ThreadPoolExecutor(1, "scoring")
        )

    async def open(self, setup: Setup) -> None:
        try:
            self.pid = await asyncio.wrap_future(self._executor.submit(_open, setup))
        except BaseException:
            await self.close()
            raise

    async def tick(self, tick: Tick) -> Outcome:
        return await asyncio.wrap_future(self._executor.submit(_tick, tick))

    async def close(self) -> None:
        if isinstance(self._executor, ThreadPoolExecutor):
            self._executor.submit(_close)
        await asyncio.to_thread(self._executor.shutdown)
