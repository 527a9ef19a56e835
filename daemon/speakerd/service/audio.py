"""The audio socket. A stream belongs to the connection that opened it."""

import asyncio
import time

import zmq.asyncio

from speakerd.errors import InputError
from speakerd.service.hub import Hub
from speakerd.service.requests import AudioRequest, Close, Open
from speakerd.service.router import Reply, Router
from speakerd.service.session import Session

SWEEP_S = 1.0


class AudioSocket(Router[AudioRequest]):
    def __init__(self, context: zmq.asyncio.Context, url: str, hub: Hub) -> None:
        super().__init__(context, url, AudioRequest)
        self._hub = hub
        self._sessions: dict[tuple[bytes, bytes], Session] = {}

    def rest_s(self) -> float:
        return self._hub.gather_s() / 2

    def receive(self, frames: list[bytes]) -> None:
        if len(frames) != 3 or not frames[1]:
            super().receive(frames)
        elif session := self._sessions.get((frames[0], frames[1])):
            self._hub.write(session, frames[2])

    async def handle(self, peer: bytes, request: AudioRequest) -> Reply:
        if isinstance(request, Open):
            session = await self._hub.open("zeromq", request)
            self._sessions[peer, session.id.encode()] = session
            return {"stream": session.id}
        key = (peer, request.stream.encode())
        if key not in self._sessions:
            raise InputError(f"this connection has no open stream {request.stream[:200]!r}")
        session = self._sessions[key]
        session.heard_at = time.monotonic()
        if isinstance(request, Close):
            del self._sessions[key]
            self._hub.close(session)
        elif session.ending:
            raise InputError(f"the stream {session.id!r} has ended: {session.ending}")
        return {"event": await self._hub.settled(session)}

    async def sweep(self, idle_s: float) -> None:
        """End the streams whose senders have gone quiet."""
        while True:
            await asyncio.sleep(min(SWEEP_S, idle_s))
            for key, session in list(self._sessions.items()):
                if time.monotonic() - session.heard_at > idle_s and len(session.inbox) < session.wanted:
                    self._hub.close(session, "idle")
                    del self._sessions[key]
