"""Streams that the daemon opens itself: its microphone, and files played in real time."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import structlog

from speakerd.engine.units import BLOCKS_PER_S, Audio
from speakerd.errors import InputError
from speakerd.ingest import microphone
from speakerd.ingest.files import read_audio
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.service.claims import Claims
from speakerd.service.hub import Hub
from speakerd.service.session import Session
from speakerd.service.settings import Settings

log = structlog.get_logger()
Source = Callable[[Hub, Claims], Awaitable[None]]


def local_sources(settings: Settings) -> list[Source]:
    """Open them all, so that a missing device or a bad file stops the daemon before it is ready."""
    sources = [_file(f"file-{n}", read_audio(path, settings.channel)) for n, path in enumerate(settings.files, 1)]
    if settings.mic:
        sources.append(_microphone(microphone.Microphone(settings.device, log.warning)))
    return sources


def _file(name: str, audio: Audio) -> Source:
    async def play(hub: Hub, claims: Claims) -> None:
        session = hub.open(Opening("file", name, Format(audio.rate, "f32"), claims.of(name, None)))
        started, size = time.monotonic(), audio.rate // BLOCKS_PER_S
        for first in range(0, len(audio.samples), size):
            await asyncio.sleep(started + (first + size) / audio.rate - time.monotonic())
            hub.write(session, audio.samples[first : first + size].tobytes())
        hub.close(session)

    return play


def _microphone(device: microphone.Microphone) -> Source:
    async def listen(hub: Hub, claims: Claims) -> None:
        def start() -> Session:
            opening = Opening("microphone", "mic", Format(microphone.RATE, "f32"), claims.of("mic", None))
            return hub.open(opening, forget_after_s=microphone.FORGET_AFTER_S)

        session, loop, stop = start(), asyncio.get_running_loop(), threading.Event()

        def capture() -> None:
            with closing(device.chunks()) as chunks:
                for chunk in chunks:
                    if stop.is_set():
                        return
                    loop.call_soon_threadsafe(hub.write, session, chunk.tobytes())

        capturing = asyncio.ensure_future(asyncio.to_thread(capture))
        try:
            while not capturing.done():
                await asyncio.wait([capturing], timeout=1)
                if session.state.type == "end" and session.ending != "shutdown":
                    with suppress(InputError):  # the daemon is full, for now
                        session = start()
            capturing.result()
        finally:
            stop.set()

    return listen
