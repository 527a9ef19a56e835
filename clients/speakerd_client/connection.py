"""Requests and replies over one socket. Any number of tasks may ask at once."""

import asyncio
import itertools
import time
from typing import Any

import msgpack
import zmq

from speakerd_client.errors import DaemonError, NoDaemonError
from speakerd_client.wire import Wire

CONNECT_S = 3.0
POLL_S = 0.2
LARGEST_MESSAGE = 32 << 20


class Connection:
    def __init__(self, wire: Wire, url: str, timeout_s: float) -> None:
        self._wire, self._url, self._timeout_s = wire, url, timeout_s
        wire.socket.sndtimeo = round(1000 * CONNECT_S)
        wire.connect(url)
        self._ids = itertools.count()
        self._replies: dict[int, dict[str, Any] | None] = {}
        self._reading: asyncio.Event | None = None
        self._hint = "check the address and the key" if url.startswith("tcp://") else "start one with `speakerd serve`"

    async def send(self, *frames: bytes) -> None:
        try:
            await self._wire.send(frames)
        except zmq.Again:
            raise NoDaemonError(f"no daemon answers at {self._url}; {self._hint}") from None

    async def _read(self) -> None:
        """Take one reply, whoever's it is, or wait for the task that is doing so."""
        if self._reading:
            await self._reading.wait()
            return
        self._reading = done = asyncio.Event()
        try:
            if await self._wire.poll(POLL_S):
                reply = msgpack.unpackb((await self._wire.receive())[-1])
                if (number := reply.pop("id", None)) in self._replies:  # or else it was given up
                    self._replies[number] = reply
            elif not await self._wire.poll(CONNECT_S, zmq.POLLOUT):
                raise NoDaemonError(f"the daemon at {self._url} went away")
        finally:
            self._reading = None
            done.set()

    async def request(self, op: str, longer_s: float = 0, /, **keys: object) -> dict[str, Any]:
        number, deadline = next(self._ids), time.monotonic() + self._timeout_s + longer_s
        if len(packed := msgpack.packb({"op": op, "id": number, **keys})) > LARGEST_MESSAGE:
            raise DaemonError(f"a request holds at most {LARGEST_MESSAGE >> 20} MB; send this audio as a stream")
        self._replies[number] = None
        try:
            await self.send(packed)
            while not (reply := self._replies[number]):
                if time.monotonic() > deadline:
                    raise NoDaemonError(f"the daemon at {self._url} did not answer within {self._timeout_s:g} s")
                await self._read()
        finally:
            del self._replies[number]
        if not reply.pop("ok"):
            raise DaemonError(reply["error"])
        return reply
