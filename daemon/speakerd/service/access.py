"""Who may do what on the ZeroMQ sockets: anything over ipc://, and over CURVE what a key's roles allow."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import structlog
import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from speakerd.errors import InputError
from speakerd.service.requests import ROLES, Role
from speakerd.store.database import Store
from speakerd.store.records import Key

log = structlog.get_logger()
SOCKET_ROLES: dict[str, set[Role]] = {"events": {"subscribe", "admin"}, "audio": {"send", "admin"}, "control": {*ROLES}}


class Caller(NamedTuple):
    name: str  # for the audit trail
    roles: frozenset[str] = frozenset(["admin"])
    remote: bool = False


LOCAL = Caller("local")


class Access:
    def __init__(self, store: Store, context: zmq.asyncio.Context) -> None:
        self._store, self._authenticator = store, AsyncioAuthenticator(context)
        self.keys = {key.public: key for key in store.listed_keys()}
        self.on_revoke: Callable[[Key], object] = lambda _key: None
        for socket in SOCKET_ROLES:
            self._authenticator.configure_curve_callback(socket, self)
        self._authenticator.start()  # before any socket is bound: without it, CURVE admits every key

    def close(self) -> None:
        self._authenticator.stop()

    @cached_property
    def secret(self) -> bytes:
        return self._store.secret("curve", zmq.curve_keypair()[1].decode()).encode()

    def callback(self, socket: str, public: bytes) -> bool:
        """What the authenticator asks about each new connection."""
        key = self.keys.get(public.decode())
        if not (admitted := bool(key and SOCKET_ROLES[socket].intersection(key.roles))):
            log.warning("a key was refused", socket=socket, key=key and key.name)
        return admitted

    def caller(self, frame: zmq.Frame) -> Caller:
        try:
            public = str(frame["User-Id"])
        except zmq.ZMQError:
            return LOCAL
        if len(public) != 40:  # the authenticator's name for a connection without CURVE
            return LOCAL
        key = self.keys.get(public)
        return Caller(f"key {key.name}", frozenset(key.roles), True) if key else Caller("", frozenset(), True)

    async def grant(self, key: Key, by: str) -> str:
        """Return the daemon's public key."""
        if key.public in self.keys or any(each.name == key.name for each in self.keys.values()):
            raise InputError(f"the key {key.name!r} is already listed; revoke it first")
        await asyncio.to_thread(self._store.grant, key, by)
        self.keys[key.public] = key
        return zmq.curve_public(await asyncio.to_thread(lambda: self.secret)).decode()

    async def revoke(self, name: str, by: str) -> None:
        if not (key := next((each for each in self.keys.values() if each.name == name), None)):
            raise InputError(f"there is no key {name!r}")
        await asyncio.to_thread(self._store.revoke, name, by)
        self.keys.pop(key.public, None)
        self.on_revoke(key)
