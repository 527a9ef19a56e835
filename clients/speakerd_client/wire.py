"""Sockets that are awaited. The client is written once, as coroutines; on blocking sockets they never suspend."""

from typing import Any

import zmq

from speakerd_client.errors import DaemonError
from speakerd_client.keys import Keys


class Wire:
    def __init__(self, context: zmq.Context[Any], kind: int, keys: Keys | None) -> None:
        self.socket = socket = context.socket(kind)
        socket.linger = 0
        socket.immediate = kind == zmq.DEALER  # writable only while connected, which shows whether the daemon is there
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 15, 5
        self._keys, self._blocking = keys, type(context) is zmq.Context

    def connect(self, url: str) -> None:
        socket = self.socket
        socket.ipv6 = "[" in url
        if self._keys and url.startswith("tcp://"):
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = map(str.encode, self._keys)
        try:
            socket.connect(url)
        except zmq.ZMQError as error:
            socket.close()
            raise DaemonError(f"{url} is not an address such as ipc://PATH or tcp://HOST:PORT: {error}") from None

    async def _done(self, result: Any) -> Any:
        return result if self._blocking else await result

    async def poll(self, seconds: float, event: int = zmq.POLLIN) -> bool:
        return bool(await self._done(self.socket.poll(max(0, round(1000 * seconds)), event)))

    async def send(self, frames: tuple[bytes, ...]) -> None:
        await self._done(self.socket.send_multipart(frames))

    async def receive(self) -> list[bytes]:
        return await self._done(self.socket.recv_multipart())
