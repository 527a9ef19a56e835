"""Puts the daemon together, runs it, and takes it down in order."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from typing import Any

import structlog
import zmq.asyncio
from threadpoolctl import threadpool_limits

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge
from speakerd.engine.units import Audio
from speakerd.engine.voice import Roster
from speakerd.errors import InputError
from speakerd.service.audio import AudioSocket
from speakerd.service.calls import Calls
from speakerd.service.claims import Claims
from speakerd.service.control import ControlSocket, Parts
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.lockfile import hold, socket_folder
from speakerd.service.publisher import Publisher
from speakerd.service.settings import Settings
from speakerd.service.sources import local_sources
from speakerd.store.database import Store

log = structlog.get_logger()
LINGER_MS = 500  # for the last events to leave


def _warm_up(engine: Engine, judge: Judge, speech: Audio) -> None:
    """Enrol and verify once, so that no caller waits for a kernel to be compiled or loaded."""
    with suppress(InputError):  # a bundle need not find speech in it
        voice, stream = engine.enrol(engine.hear([speech]), least_s=0), engine.load(speech)
        while stream.feed.ready:
            if engine.listen([stream]):
                judge.judge([stream], Roster({"": voice.vector}, lambda _name: voice))


async def serve(
    settings: Settings,
    bundle: Bundle,
    stop: asyncio.Event,
    ready: Callable[[str], None],
    rehearsal: Audio | None = None,
) -> None:
    """Run until `stop` is set. `ready` is given the control socket's address once requests are answered."""
    async with AsyncExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        engine = Engine(bundle)
        library = stack.enter_context(closing(Library(Store(settings.data_dir), engine)))
        announce = None if settings.private else stack.enter_context(hold(settings.data_dir))
        folder = stack.enter_context(socket_folder(settings.data_dir, settings.private))
        context = zmq.asyncio.Context()
        stack.callback(context.destroy, LINGER_MS)

        publisher = Publisher(context, settings.events or f"ipc://{folder}/events")
        hub = Hub(settings, engine, library, publisher)
        claims = Claims(settings, hub, library)
        calls = Calls(settings, hub, claims)
        audio = AudioSocket(context, settings.audio or f"ipc://{folder}/audio", hub, claims)
        if rehearsal:
            _warm_up(engine, hub.judge, rehearsal)
        addresses = {"events": publisher.url, "audio": audio.url} | await calls.listen(stack)
        facts = addresses | {"bundle": bundle.hash, "scorers": list(engine.scorers)}
        parts = Parts(hub, library, publisher, claims, calls)
        control = ControlSocket(context, settings.control or f"ipc://{folder}/control", parts, facts)
        if settings.mic or settings.files:
            await claims.prepare(claims.of("", None))
        sources = local_sources(settings)

        forever = [hub.serve(), audio.serve(), control.serve(), audio.sweep(settings.idle_s), publisher.serve()]
        passing = [source(hub, claims) for source in sources] + ([] if settings.private else [library.rebuild_all()])
        tasks = [asyncio.ensure_future(work) for work in (*forever, *passing)]
        if announce:
            announce(control.url)
        log.info("ready", control=control.url, **addresses)
        ready(control.url)
        stopping = asyncio.ensure_future(stop.wait())
        running: asyncio.Future[Any] = asyncio.gather(*tasks)
        try:
            await asyncio.wait([stopping, running], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            await hub.drain()
        finally:
            for task in (stopping, *tasks):
                task.cancel()
            await asyncio.gather(running, *tasks, return_exceptions=True)
    log.info("stopped")


@contextmanager
def running(settings: Settings, bundle: Bundle) -> Iterator[str]:
    """Run a daemon on a thread of this process, and give its control socket's address."""
    started: Future[tuple[str, asyncio.AbstractEventLoop]] = Future()
    stop = asyncio.Event()

    def run() -> None:
        try:
            asyncio.run(
                serve(settings, bundle, stop, lambda url: started.set_result((url, asyncio.get_running_loop())))
            )
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run, name="daemon", daemon=True)
    thread.start()
    url, loop = started.result()
    try:
        yield url
    finally:
        if thread.is_alive():
            loop.call_soon_threadsafe(stop.set)
        thread.join()
