"""Receives events."""

import math
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import msgpack
import zmq

from speakerd_client.connection import Connection
from speakerd_client.errors import DaemonError
from speakerd_client.events import EVENT_TYPES, SUBSCRIPTION_MARK, Event, topic
from speakerd_client.wire import Wire

LOOK_S = 0.25  # between looks at whether the socket has connected again


class AsyncSubscription:
    """Iterate over it for ever, or `receive` with a time limit. It outlasts a restart of the daemon."""

    def __init__(self, wire: Wire, control: Connection, stream: str | None, catch_up: bool) -> None:
        self._wire, self._control, self._stream, self._catching_up = wire, control, stream, catch_up
        self._monitor: zmq.Socket[bytes] = zmq.Socket.shadow(
            (kept := wire.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)).underlying
        )
        self._kept, self._looked_at = kept, time.monotonic()
        self._expected: dict[str, dict[str, int]] = {}  # by stream, then by type
        self._ready: deque[Event] = deque()
        self._given: dict[str, Event] = {}  # from a snapshot, and so perhaps yet to come
        self.lost = 0  # events missed by falling behind, or while the connection was down
        for kind in EVENT_TYPES:
            wire.socket.subscribe(topic(kind, stream) if stream else f"{kind}/")

    async def join(self) -> None:
        await self._wire.poll(0)  # a socket takes up a new connection only when it is used
        # Subscriptions that wait for the connection are sent in sorted order, and this one sorts last.
        self._wire.socket.subscribe(mark := SUBSCRIPTION_MARK + (token := uuid.uuid4().hex).encode())
        try:
            await self._control.request("subscribed", token=token)
        finally:
            self._wire.socket.unsubscribe(mark)
        self._connected_again()
        if self._catching_up or self._expected:
            await self._catch_up()

    async def _catch_up(self) -> None:
        known = set(self._expected)
        live = {each["stream"]: Event.from_map(each) for each in (await self._control.request("snapshot"))["events"]}
        while await self._wire.poll(0):
            await self._take()
        for stream in (known & self._expected.keys()) - live.keys():
            del self._expected[stream]
            self.lost += 1  # at least its end
        newer = {event.stream for event in self._ready}
        for stream, event in live.items() if self._catching_up else ():
            if stream not in newer and self._stream in (None, stream):
                self._count(event)
                self._given[stream] = event
                self._ready.append(event)

    def _connected_again(self) -> bool:
        self._looked_at, again = time.monotonic(), False
        while self._monitor.poll(0):
            again = bool(self._monitor.recv_multipart())
        return again

    def _count(self, event: Event) -> None:
        if event.type == "start":
            self._expected[event.stream] = dict.fromkeys(EVENT_TYPES, 0)
        expected = self._expected.setdefault(event.stream, {})
        self.lost += max(0, event.seq - expected.get(event.type, event.seq))
        expected[event.type] = event.seq + 1
        if event.type == "end" or event.source == "enrolment":
            del self._expected[event.stream]

    async def _take(self) -> None:
        event = Event.from_map(msgpack.unpackb((await self._wire.receive())[1]))
        if not self._given or self._given.pop(event.stream, None) != event:
            self._count(event)
            self._ready.append(event)

    async def receive(self, timeout_s: float | None = None) -> Event | None:
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while not self._ready:
            if (now := time.monotonic()) - self._looked_at >= LOOK_S and self._connected_again():
                with suppress(DaemonError):  # gone again; the next connection will try anew
                    await self.join()
            elif await self._wire.poll(min(LOOK_S, deadline - now)):
                await self._take()
            elif time.monotonic() >= deadline:
                return None
        return self._ready.popleft()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while event := await self.receive():
            yield event

    def close(self) -> None:
        if not self._wire.socket.closed:
            self._wire.socket.disable_monitor()
        self._kept.close(0)
        self._wire.socket.close()
