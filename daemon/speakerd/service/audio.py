"""Streams that clients send, over ZeroMQ or from the console. A stream belongs to the connection that opened it."""

import asyncio
import time
import uuid

from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.service.access import Caller
from speakerd.service.answer import Reply
from speakerd.service.claims import Claims
from speakerd.service.current import Current
from speakerd.service.hub import Hub
from speakerd.service.requests import AudioRequest, Close, Open
from speakerd.service.session import Session

SWEEP_S = 1.0
Key = tuple[bytes, bytes]  # the connection and the stream


class _Sent:
    __slots__ = ("active_at", "by", "session")

    def __init__(self, session: Session, by: str, now: float) -> None:
        self.session, self.by, self.active_at = session, by, now


class Senders:
    def __init__(self, source: str, current: Current, hub: Hub, claims: Claims) -> None:
        self._source, self._current, self._hub, self._claims = source, current, hub, claims
        self._streams: dict[Key, _Sent] = {}
        self._now = time.monotonic()  # as of the last sweep, which spares each packet a look at the clock

    def write(self, peer: bytes, stream: bytes, pcm: bytes) -> None:
        if sent := self._streams.get((peer, stream)):
            sent.active_at = self._now
            self._hub.write(sent.session, pcm)

    async def handle(self, peer: bytes, caller: Caller, request: AudioRequest) -> Reply:
        if isinstance(request, Open):
            return {"stream": await self._open(peer, caller, request)}
        if not (sent := self._streams.get(key := (peer, request.stream.encode()))):
            raise InputError(f"this connection has no open stream {request.stream[:200]!r}")
        session, sent.active_at = sent.session, self._now
        if isinstance(request, Close):
            del self._streams[key]
        elif session.ending:
            raise InputError(f"the stream {session.id!r} has ended: {session.problem or session.ending}")
        try:
            await self._claims.catch_up(session)
        finally:
            if isinstance(request, Close):
                self._hub.close(session)
        return {"event": await self._hub.settled(session)}

    async def _open(self, peer: bytes, caller: Caller, request: Open) -> str:
        name = uuid.uuid4().hex[:12] if request.stream is None else request.stream
        claim = None if request.record else self._claims.of(name, request.claim, request.identify)
        if not request.record:
            await self._claims.expect(claim)
        opening = Opening(self._source, name, Format(request.rate, request.encoding), claim)
        session = self._hub.open(opening, request.record, request.forget_after_s)
        self._streams[peer, name.encode()] = _Sent(session, caller.name, self._now)
        return name

    def _close(self, key: Key, reason: str) -> None:
        self._hub.close(self._streams.pop(key).session, reason)

    def hang_up(self, peer: bytes | None = None, by: str | None = None) -> None:
        """End the streams of a connection, or of a caller."""
        for key in [key for key, sent in self._streams.items() if key[0] == peer or sent.by == by]:
            self._close(key, "closed")

    async def sweep(self) -> None:
        """End the streams whose senders have gone quiet."""
        while True:
            await asyncio.sleep(period_s := min(SWEEP_S, (idle_s := self._current.settings.idle_s) / 4))
            self._now = time.monotonic()
            for key, sent in list(self._streams.items()):
                if self._now - sent.active_at > idle_s + period_s and not sent.session.waiters:
                    self._close(key, "idle")
