"""Takes new settings, or a new bundle, without dropping calls."""

import asyncio
import ctypes
from collections.abc import Callable
from contextlib import suppress

import structlog

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge, Rules
from speakerd.engine.scorers import choose
from speakerd.engine.units import Audio
from speakerd.errors import InputError
from speakerd.service.current import Current
from speakerd.service.desk import Setup
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.logs import configure_logs
from speakerd.service.rebuilder import Rebuilder
from speakerd.service.settings import Settings
from speakerd.service.systemd import notify, notify_reloading

log = structlog.get_logger()
Configure = Callable[[], tuple[Settings, Bundle]]  # reads them anew


def judge_for(settings: Settings, bundle: Bundle, before: Engine | None = None) -> Judge:
    scorers = choose(bundle, settings.scorers)
    same = before and before.bundle.hash == bundle.hash and tuple(before.scorers) == scorers
    return Judge(
        before if before and same else Engine(bundle, scorers), Rules(settings.false_accept, settings.false_alarm)
    )


def setup_for(settings: Settings, engine: Engine, rehearsal: Audio | None) -> Setup:
    return Setup(engine.bundle, tuple(engine.scorers), settings.data_dir, settings.store_key, rehearsal)


def release_memory() -> None:
    """glibc would keep a bundle's worth for each thread that has ever read one."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class Reloader:
    def __init__(
        self,
        configure: Configure,
        current: Current,
        hub: Hub,
        library: Library,
        rebuilder: Rebuilder,
        rehearsal: Audio | None,
    ) -> None:
        self._configure, self._current, self._hub, self._library = configure, current, hub, library
        self._rebuilder, self._rehearsal, self._reloading = rebuilder, rehearsal, asyncio.Lock()

    def _read(self) -> tuple[Current, Judge]:
        try:
            settings, bundle = self._configure()
            return self._current.successor(settings), judge_for(settings, bundle, self._library.judge.engine)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None

    async def reload(self) -> None:
        """On an error everything stays as it was."""
        async with self._reloading:
            notify_reloading()
            try:
                await self._take(*await asyncio.to_thread(self._read))
            except InputError as error:
                log.error("nothing was reloaded", cause=str(error))
                raise
            finally:
                await asyncio.to_thread(release_memory)
                notify("READY=1")

    async def _take(self, successor: Current, judge: Judge) -> None:
        hub, settings = self._hub, successor.settings
        if new_models := judge.engine is not self._library.judge.engine:
            setup = setup_for(settings, judge.engine, self._rehearsal)
            await hub.employ(setup, await hub.hire(setup, settings.workers))
        self._current.become(successor)
        self._library.judge = judge
        if new_models:
            self._rebuilder.start_over(each.claim for each in hub.sessions.values() if each.claim is not None)
        configure_logs(settings.log_level)
        log.info("reloaded", bundle=judge.engine.bundle.hash, new_models=new_models)
