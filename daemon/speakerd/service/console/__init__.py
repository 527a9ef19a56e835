"""The web console: its files, and the three sockets' requests and events as JSON over HTTP."""

import asyncio
import uuid
from collections import deque
from functools import partial
from pathlib import Path
from typing import Self

import msgspec
from aiohttp import WSMsgType, web

from speakerd.ingest.websocket.listener import HEARTBEAT_S, LARGEST_MESSAGE
from speakerd.service.access import Caller
from speakerd.service.answer import Reply, answer
from speakerd.service.audio import Senders
from speakerd.service.control import Control
from speakerd.service.requests import AudioRequest, ControlRequest
from speakerd.service.settings import QUEUED_EVENTS
from speakerd_client.events import Event

CALLER = Caller("console")
SEND_EVERY_S = 0.1
FOLDER = Path(__file__).parent
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_control = msgspec.json.Decoder(ControlRequest).decode
_audio = msgspec.json.Decoder(AudioRequest).decode


def _json(reply: Reply) -> web.Response:
    body, status = msgspec.json.encode(reply), 200 if reply["ok"] else 400
    return web.Response(
        body=body, status=status, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


async def _socket(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(heartbeat=HEARTBEAT_S, max_msg_size=LARGEST_MESSAGE, compress=False)
    await socket.prepare(request)
    return socket


class Console:
    def __init__(self, control: Control) -> None:
        self._control, self._senders = control, Senders("console", control.current, control.hub, control.claims)
        self._files = {path.name: path.read_bytes() for path in FOLDER.iterdir() if path.suffix in TYPES}

    def __enter__(self) -> Self:
        self._sweeping = asyncio.create_task(self._senders.sweep())
        return self

    def __exit__(self, *_: object) -> None:
        self._sweeping.cancel()

    async def page(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"] or "index.html") not in self._files:
            raise web.HTTPNotFound
        return web.Response(
            body=self._files[name], content_type=TYPES[Path(name).suffix], charset="utf-8", headers=HEADERS
        )

    async def control(self, request: web.Request) -> web.Response:
        return _json(
            await answer(partial(_control, await request.read()), CALLER, partial(self._control.handle, b"", CALLER))
        )

    async def events(self, request: web.Request) -> web.WebSocketResponse:
        """Each message is an array of events. The first is the snapshot."""
        socket, taps, token = await _socket(request), self._control.publisher.taps, self._control.current.console_token
        waiting: deque[Event] = deque(
            (s.state for s in self._control.hub.sessions.values() if not s.enrolling), QUEUED_EVENTS
        )

        async def send() -> None:
            while not socket.closed and self._control.current.console_token == token:
                batch = msgspec.json.encode(list(waiting))
                waiting.clear()
                await socket.send_frame(batch, WSMsgType.TEXT)
                await asyncio.sleep(SEND_EVERY_S)
            await socket.close()

        taps.add(tap := partial(waiting.append))
        sending = asyncio.create_task(send())
        try:
            async for _ in socket:
                pass
        finally:
            taps.discard(tap)
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
        return socket

    async def audio(self, request: web.Request) -> web.WebSocketResponse:
        """Text is a request of the audio socket. Bytes are audio for the stream that was opened last."""
        socket, peer, stream = await _socket(request), uuid.uuid4().bytes, b""
        try:
            async for message in socket:
                if message.type is WSMsgType.BINARY:
                    self._senders.write(peer, stream, message.data)
                elif message.type is WSMsgType.TEXT:
                    reply = await answer(
                        partial(_audio, message.data), CALLER, partial(self._senders.handle, peer, CALLER)
                    )
                    stream = reply["stream"].encode() if "stream" in reply else stream
                    await socket.send_frame(msgspec.json.encode(reply), WSMsgType.TEXT)
        finally:
            self._senders.hang_up(peer)
        return socket
