"""A ROUTER socket that answers requests, each in a task of its own."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
import structlog
import zmq
import zmq.asyncio

from speakerd.errors import InputError
from speakerd.service.requests import Request
from speakerd.service.sockets import bind

log = structlog.get_logger()
R = TypeVar("R", bound=Request)
Reply = dict[str, Any]
MOST_IN_PROGRESS = 5_000
_BURST = 2_000  # messages read before other work gets a turn
_NO_WAIT = int(zmq.NOBLOCK)


class _Numbered(msgspec.Struct):
    id: int | str | None = None


class Router(ABC, Generic[R]):
    def __init__(self, context: zmq.asyncio.Context, url: str, requests: Any) -> None:
        self._socket = context.socket(zmq.ROUTER)
        self.url = bind(self._socket, url)
        self._decode: Callable[[bytes], R] = msgspec.msgpack.Decoder(requests).decode
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    def handle(self, peer: bytes, request: R) -> Awaitable[Reply]: ...

    def receive(self, frames: list[bytes]) -> None:
        """Take one message: the sender's identity, an empty frame if the sender is a REQ socket, and a request."""
        if len(self._tasks) >= MOST_IN_PROGRESS:
            self._reply(frames, {"ok": False, "error": f"the daemon is busy with {MOST_IN_PROGRESS} requests"})
            return
        task = asyncio.create_task(self._answer(frames))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def rest_s(self) -> float:
        """How long messages may gather between reads."""
        return 0.0

    async def serve(self) -> None:
        # An await for each packet would cost more than scoring it.
        plain: zmq.Socket[bytes] = zmq.Socket.shadow(self._socket.underlying)
        try:
            while True:
                await self._socket.poll()
                try:
                    for _ in range(_BURST):
                        frames = [plain.recv(_NO_WAIT, copy=False)]
                        while frames[-1].more:
                            frames.append(plain.recv(_NO_WAIT, copy=False))
                        self.receive([frame.bytes for frame in frames])
                    await asyncio.sleep(0)
                except zmq.Again:
                    await asyncio.sleep(self.rest_s())
        finally:
            for task in self._tasks:
                task.cancel()

    async def _answer(self, frames: list[bytes]) -> None:
        try:
            reply = {"ok": True} | await self.handle(frames[0], self._decode(frames[-1]))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            reply = {"ok": False, "error": f"bad request: {str(error)[:200]}"}
        except InputError as error:
            reply = {"ok": False, "error": str(error)}
        except Exception:
            log.exception("a request failed")
            reply = {"ok": False, "error": "internal error; the daemon's log has the details"}
        self._reply(frames, reply)

    def _reply(self, frames: list[bytes], reply: Reply) -> None:
        with suppress(ValueError, RecursionError):
            reply["id"] = msgspec.msgpack.decode(frames[-1], type=_Numbered).id
        self._socket.send_multipart([*frames[:-1], msgspec.msgpack.encode(reply)])
