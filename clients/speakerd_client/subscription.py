"""Receives events."""

from collections.abc import Iterator

import msgpack
import zmq

from speakerd_client.events import EVENT_TYPES, Event, topic


class Subscription:
    """Iterate over it for ever, or `receive` with a time limit. It reconnects if the daemon restarts."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        self._expected: dict[bytes, int] = {}
        self.lost = 0  # events that the daemon dropped because this subscriber fell behind

    def receive(self, timeout_s: float | None = None) -> Event | None:
        if not self._socket.poll(None if timeout_s is None else round(1000 * timeout_s)):
            return None
        name, body = self._socket.recv_multipart()
        event = Event.from_map(msgpack.unpackb(body))
        self.lost += max(0, event.seq - self._expected.get(name, event.seq))
        self._expected[name] = event.seq + 1
        if event.type == "end":
            for kind in EVENT_TYPES:
                self._expected.pop(topic(kind, event.stream), None)
        return event

    def waiting(self) -> Iterator[Event]:
        """The events that have already arrived."""
        while event := self.receive(0):
            yield event

    def __iter__(self) -> Iterator[Event]:
        while event := self.receive():
            yield event

    def close(self) -> None:
        self._socket.close()
