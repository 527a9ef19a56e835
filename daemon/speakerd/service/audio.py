"""The audio socket. A stream belongs to the connection that opened it."""

import asyncio
import time
import uuid

import zmq.asyncio

from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.service.claims import Claims
from speakerd.service.hub import Hub
from speakerd.service.requests import AudioRequest, Close, Open
from speakerd.service.router import Reply, Router
from speakerd.service.session import Session

SWEEP_S = 1.0
Key = tuple[bytes, bytes]  # the connection and the stream


class AudioSocket(Router[AudioRequest]):
    def __init__(self, context: zmq.asyncio.Context, url: str, hub: Hub, claims: Claims) -> None:
        super().__init__(context, url, AudioRequest)
        self._hub, self._claims = hub, claims
        self._sessions: dict[Key, Session] = {}
        self._active_at: dict[Key, float] = {}
        self._now = time.monotonic()  # as of the last sweep, which spares each packet a look at the clock

    def rest_s(self) -> float:
        return self._hub.gather_s() / 2

    def receive(self, frames: list[bytes]) -> None:
        if len(frames) != 3 or not frames[1]:
            super().receive(frames)
        elif session := self._sessions.get(key := (frames[0], frames[1])):
            self._active_at[key] = self._now
            self._hub.write(session, frames[2])

    async def handle(self, peer: bytes, request: AudioRequest) -> Reply:
        if isinstance(request, Open):
            return {"stream": await self._open(peer, request)}
        key = (peer, request.stream.encode())
        if key not in self._sessions:
            raise InputError(f"this connection has no open stream {request.stream[:200]!r}")
        session, self._active_at[key] = self._sessions[key], self._now
        if isinstance(request, Close):
            del self._sessions[key], self._active_at[key]
            self._hub.close(session)
        elif session.ending:
            raise InputError(f"the stream {session.id!r} has ended: {session.ending}")
        return {"event": await self._hub.settled(session)}

    async def _open(self, peer: bytes, request: Open) -> str:
        name = uuid.uuid4().hex[:12] if request.stream is None else request.stream
        claim = None if request.record else self._claims.of(name, request.claim, request.identify)
        if not request.record:
            await self._claims.prepare(claim)
        opening, key = Opening("zeromq", name, Format(request.rate, request.encoding), claim), (peer, name.encode())
        self._sessions[key] = self._hub.open(opening, request.record, request.forget_after_s)
        self._active_at[key] = self._now
        return name

    async def sweep(self, idle_s: float) -> None:
        """End the streams whose senders have gone quiet."""
        while True:
            await asyncio.sleep(period_s := min(SWEEP_S, idle_s / 4))
            self._now = time.monotonic()
            for key, session in list(self._sessions.items()):
                if self._now - self._active_at[key] > idle_s + period_s and not session.waiters:
                    self._hub.close(session, "idle")
                    del self._sessions[key], self._active_at[key]
