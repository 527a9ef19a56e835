"""Puts the daemon together, runs it, and takes it down in order."""

import asyncio
import gc
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import structlog
import zmq.asyncio
from threadpoolctl import threadpool_limits

from speakerd.engine.units import Audio
from speakerd.errors import InputError
from speakerd.service.access import SOCKET_ROLES, Access
from speakerd.service.audio import Senders
from speakerd.service.audit import Audit
from speakerd.service.calls import Calls
from speakerd.service.claims import Claims
from speakerd.service.control import Control
from speakerd.service.current import Current
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.lockfile import hold, socket_folder
from speakerd.service.publisher import Publisher
from speakerd.service.rebuilder import Rebuilder
from speakerd.service.reload import Configure, Reloader, judge_for, release_memory, setup_for
from speakerd.service.reporter import Reporter
from speakerd.service.requests import AudioRequest, ControlRequest
from speakerd.service.router import Router
from speakerd.service.sockets import Binder, Bound
from speakerd.service.sources import local_sources
from speakerd.service.systemd import feed_watchdog, notify
from speakerd.store.database import Store
from speakerd.store.records import Key

log = structlog.get_logger()
LINGER_MS = 500  # for the last events to leave


async def _assemble(
    stack: AsyncExitStack, configure: Configure, rehearsal: Audio | None
) -> tuple[Control, list[Callable[[], Awaitable[Any]]]]:
    """Return the parts, and the work that they do for as long as the daemon runs."""
    settings, bundle = configure()
    settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
    announce = None if settings.private else stack.enter_context(hold(settings.data_dir))
    current, sources = Current(settings), local_sources(settings)
    store = stack.enter_context(closing(Store(settings.data_dir, settings.store_key)))
    library = stack.enter_context(closing(Library(store, judge_for(settings, bundle))))
    folder = stack.enter_context(socket_folder(settings.data_dir, settings.private))
    context = zmq.asyncio.Context()
    stack.callback(context.destroy, LINGER_MS)
    access = stack.enter_context(closing(Access(store, context)))
    binder = Binder(settings, folder, access)
    publisher, audit = Publisher(context, binder), Audit(current, store)
    stack.push_async_callback(audit.write)
    audio = Router(context, binder, "audio", access, AudioRequest)
    requests = Router(context, binder, "control", access, ControlRequest)

    reporter = Reporter(publisher, audit)
    hub = Hub(current, library, reporter)
    await library.expire()
    setup = setup_for(settings, library.judge.engine, rehearsal)
    await hub.employ(setup, await hub.hire(setup, settings.workers))
    stack.push_async_callback(hub.dismiss)
    claims = Claims(current, hub, library, rebuilder := Rebuilder(library))
    reloader = Reloader(configure, current, hub, library, rebuilder, rehearsal)
    calls, senders = Calls(current, hub, claims), Senders("zeromq", current, hub, claims)
    control = Control(current, hub, library, publisher, reporter, audit, access, claims, calls, reloader.reload)
    if settings.mic or settings.files:
        await claims.prepare(claims.of("", None))

    def shut_out(key: Key) -> None:
        senders.hang_up(by=f"key {key.name}")
        if SOCKET_ROLES["events"].intersection(key.roles):
            publisher.drop_remote()

    access.on_revoke = shut_out
    listening = await calls.listen(stack)
    if settings.http:
        from speakerd.service.http import listen_http  # aiohttp is slow to import

        listening["http"] = await listen_http(control, stack)
    control.addresses = {"control": requests.bound, "events": publisher.bound, "audio": audio.bound}
    control.addresses |= {name: Bound(address, address) for name, address in listening.items()}
    if announce:
        announce(requests.bound.local)
    return control, [
        *(hub.serve, publisher.serve, senders.sweep, audit.serve, library.serve),
        lambda: audio.serve(senders.handle, senders.write, lambda: hub.gather_s() / 2),
        lambda: requests.serve(control.handle),
        *(partial(source, hub, claims) for source in sources),
        *([] if settings.private else [rebuilder.serve, lambda: feed_watchdog(hub.stalled_s)]),
    ]


async def serve(
    configure: Configure, stop: asyncio.Event, ready: Callable[[Control], None], rehearsal: Audio | None = None
) -> None:
    """Run until `stop` is set. `ready` is called once requests are answered."""
    async with AsyncExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        control, work = await _assemble(stack, configure, rehearsal)
        tasks = [asyncio.ensure_future(each()) for each in work]
        ready(control)
        stopping = asyncio.ensure_future(stop.wait())
        running: asyncio.Future[Any] = asyncio.gather(*tasks)
        try:
            await asyncio.wait([stopping, running], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            await control.hub.drain()
        finally:
            for task in (stopping, *tasks):
                task.cancel()
            await asyncio.gather(running, *tasks, return_exceptions=True)
    log.info("stopped")


async def serve_as_process(configure: Configure, rehearsal: Audio) -> None:
    """SIGINT and SIGTERM stop it, SIGHUP reloads it, and systemd is told of both."""
    loop, stop, hung_up = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    reloading: list[asyncio.Task[None]] = []

    def stopping() -> None:
        notify("STOPPING=1")
        stop.set()

    async def reload_when_asked(control: Control) -> None:
        while await hung_up.wait():
            hung_up.clear()
            with suppress(InputError):  # it is in the log
                await control.reload()

    def ready(control: Control) -> None:
        release_memory()
        gc.freeze()  # a full collection of all that was imported would hold up every call
        reloading.append(asyncio.create_task(reload_when_asked(control)))
        log.info("ready", **{name: bound.given for name, bound in control.addresses.items()})
        notify("READY=1")

    for number, action in ((signal.SIGINT, stopping), (signal.SIGTERM, stopping), (signal.SIGHUP, hung_up.set)):
        loop.add_signal_handler(number, action)
    await serve(configure, stop, ready, rehearsal)
    gc.unfreeze()  # or soxr reports its resamplers as leaked


@contextmanager
def running(configure: Configure) -> Iterator[str]:
    """Run a daemon on a thread of this process, and give its control socket's address."""
    started: Future[tuple[str, asyncio.AbstractEventLoop]] = Future()
    stop = asyncio.Event()

    def ready(control: Control) -> None:
        started.set_result((control.addresses["control"].local, asyncio.get_running_loop()))

    def run() -> None:
        try:
            asyncio.run(serve(configure, stop, ready))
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
