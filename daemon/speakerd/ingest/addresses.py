"""Network addresses to listen on, and the senders that are let in."""

import ipaddress
import socket
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import structlog

from speakerd.errors import InputError

log = structlog.get_logger()
_LOOPBACK = ("127.0.0.0/8", "::1")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> Address:
        host, _, port = text.rpartition(":")
        host = "127.0.0.1" if host == "localhost" else host.strip("[]")
        try:
            if port.isdecimal() and int(port) < 1 << 16:
                return cls(str(ipaddress.ip_address(host)), int(port))
        except ValueError:
            pass
        raise InputError(f"{text!r} is not an IP address and a port, such as 127.0.0.1:4000")

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback


class Allowed:
    """Senders in the given networks; with none given, this machine alone."""

    def __init__(self, networks: Iterable[str]) -> None:
        try:
            self._networks = [ipaddress.ip_network(each, strict=False) for each in tuple(networks) or _LOOPBACK]
        except ValueError as error:
            raise InputError(f"--allow: {error}") from None
        self.admits = lru_cache(maxsize=4096)(self._admits)

    def _admits(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        if not (admitted := any(address in network for network in self._networks)):
            log.warning("a sender is not among those allowed", sender=host)
        return admitted


def listening_socket(address: Address, kind: socket.SocketKind) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET, kind)
    try:
        if kind == socket.SOCK_STREAM:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if listener.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None
    listener.setblocking(False)
    return listener
