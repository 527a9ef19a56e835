"""Requests and replies over one socket."""

import itertools
import time
from typing import Any

import msgpack
import zmq

CONNECT_MS = 3_000
POLL_MS = 200


class DaemonError(Exception):
    """The daemon refused a request. The message says why."""


class NoDaemonError(DaemonError):
    """The daemon is not there, or went away."""


def connect(context: zmq.Context[zmq.Socket[bytes]], kind: int, url: str) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.linger, socket.ipv6 = 0, "[" in url
    socket.immediate = kind == zmq.DEALER  # writable only while connected, which shows whether the daemon is there
    try:
        socket.connect(url)
    except zmq.ZMQError as error:
        socket.close()
        raise DaemonError(f"{url} is not an address such as ipc://PATH or tcp://HOST:PORT: {error}") from None
    return socket


class Connection:
    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        self._socket = connect(context, zmq.DEALER, url)
        self._socket.sndtimeo = CONNECT_MS
        self._ids = itertools.count()

    def send(self, *frames: bytes) -> None:
        try:
            self._socket.send_multipart(frames)
        except zmq.Again:
            raise NoDaemonError(f"no daemon answers at {self._url}; start one with `speakerd serve`") from None

    def request(self, op: str, longer_s: float = 0, /, **keys: object) -> dict[str, Any]:
        number, deadline = next(self._ids), time.monotonic() + self._timeout_s + longer_s
        self.send(msgpack.packb({"op": op, "id": number, **keys}))
        while time.monotonic() < deadline:
            if self._socket.poll(POLL_MS):
                reply: dict[str, Any] = msgpack.unpackb(self._socket.recv())
                if reply.pop("id", None) != number:  # the answer to a request that was given up
                    continue
                if not reply.pop("ok"):
                    raise DaemonError(reply["error"])
                return reply
            if not self._socket.poll(CONNECT_MS, zmq.POLLOUT):
                raise NoDaemonError(f"the daemon at {self._url} went away")
        raise NoDaemonError(f"the daemon at {self._url} did not answer within {self._timeout_s:g} s")
