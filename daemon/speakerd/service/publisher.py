"""The event socket. It never waits: a subscriber that falls too far behind loses events, and `seq` shows it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
import zmq
import zmq.asyncio

from speakerd.errors import InputError
from speakerd.service.settings import QUEUED_EVENTS
from speakerd.service.sockets import Binder
from speakerd_client.events import SUBSCRIPTION_MARK, Event, topic

SUBSCRIBE_S = 5.0
_SUBSCRIBE, _MORE = b"\x01", int(zmq.SNDMORE)


class Publisher:
    def __init__(self, context: zmq.asyncio.Context, binder: Binder) -> None:
        self._socket = context.socket(zmq.XPUB)  # a PUB socket that also reports subscriptions
        self._socket.sndhwm = QUEUED_EVENTS
        self.bound = binder.bind(self._socket, "events")
        self._plain: zmq.Socket[bytes] = zmq.Socket.shadow(self._socket.underlying)
        self._marks: set[bytes] = set()
        self._unbound = False
        self.taps: set[Callable[[Event], None]] = set()  # subscribers in this process

    def publish(self, event: Event) -> None:
        self._plain.send(topic(event.type, event.stream), _MORE)
        self._plain.send(msgspec.msgpack.encode(event))
        for tap in self.taps:
            tap(event)

    def drop_remote(self) -> None:
        """A key is checked only on connecting, so every subscriber with one is made to connect again."""
        if self.bound.given != self.bound.local and not self._unbound:
            self._plain.unbind(self.bound.given)
            self._unbound = True

    def _read_subscriptions(self) -> None:
        with suppress(zmq.Again):
            while True:
                message = self._plain.recv(zmq.NOBLOCK)
                if message[1:].startswith(SUBSCRIPTION_MARK):
                    (self._marks.add if message.startswith(_SUBSCRIBE) else self._marks.discard)(message[1:])

    async def serve(self) -> None:
        """Keep the reports of subscriptions from piling up."""
        while True:
            self._read_subscriptions()
            if self._unbound:
                with suppress(zmq.ZMQError):  # until the port is free
                    self._plain.bind(self.bound.given)
                    self._unbound = False
            await asyncio.sleep(0.1)

    async def subscribed(self, token: str) -> None:
        """Return once a subscriber has subscribed to the mark with this token."""
        deadline = asyncio.get_running_loop().time() + SUBSCRIBE_S
        while asyncio.get_running_loop().time() < deadline:
            self._read_subscriptions()
            if SUBSCRIPTION_MARK + token.encode() in self._marks:
                return
            await asyncio.sleep(0.002)
        raise InputError(f"no such subscription reached the event socket within {SUBSCRIBE_S:g} s")
