"""Binds ZeroMQ sockets, so that only the owner, this machine or listed keys can reach them."""

import ipaddress
import resource
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import zmq
import zmq.asyncio

from speakerd.errors import InputError
from speakerd.service.access import SOCKET_ROLES, Access
from speakerd.service.settings import LARGEST_MESSAGE, Settings

OPEN_FILES = 10_240


class Bound(NamedTuple):
    """The addresses that clients connect to, with the port filled in where it was `*`."""

    local: str  # needs no key
    given: str  # the one in the settings, if there is one


def _host(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    name = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(name, name))
    except ValueError:
        raise InputError(f"{url} needs an IP address, as in tcp://127.0.0.1:5555") from None


def uses_curve(settings: Settings) -> bool:
    """If any socket is open to the network, all those on TCP need keys."""
    urls = [url for name in SOCKET_ROLES if (url := getattr(settings, name) or "").startswith("tcp://")]
    return bool(urls) and (settings.curve or not all(_host(url).is_loopback for url in urls))


class Binder:
    def __init__(self, settings: Settings, folder: Path, access: Access) -> None:
        self._settings, self._folder, self._access = settings, folder, access
        self.curve = uses_curve(settings)
        if self.curve and not access.keys:
            raise InputError(
                "sockets beyond loopback, or with --curve, need a listed key; make one with `speakerd keys add`"
            )

    def bind(self, listener: zmq.asyncio.Socket, name: str) -> Bound:
        listener.maxmsgsize, own = LARGEST_MESSAGE, self._folder / name
        url: str = getattr(self._settings, name) or f"ipc://{own}"
        scheme, _, place = url.partition("://")
        if scheme == "ipc" and place and place[0] not in "@*":
            return Bound(*[_bind_ipc(listener, Path(place).absolute())] * 2)
        if scheme != "tcp":
            raise InputError(f"{url} is not an address such as ipc://PATH or tcp://127.0.0.1:PORT")
        local = self.curve and _bind_ipc(listener, own)  # options apply to the addresses that are bound after them
        if self.curve:
            listener.curve_secretkey, listener.curve_server = self._access.secret, True
        listener.zap_domain = name.encode()  # also shuts out ZMTP 1.0, which a browser's request could pass for
        listener.ipv6 = (host := _host(url)).version == 6
        given = _bind(listener, f"tcp://{f'[{host}]' if listener.ipv6 else host}:{place.rpartition(':')[2]}")
        return Bound(local or given, given)


def _bind(listener: zmq.asyncio.Socket, url: str) -> str:
    try:
        listener.bind(url)
    except zmq.ZMQError as error:
        raise InputError(f"cannot listen on {url}: {zmq.strerror(error.errno or 0)}") from None
    return listener.getsockopt_string(zmq.LAST_ENDPOINT)


def _bind_ipc(listener: zmq.asyncio.Socket, path: Path) -> str:
    if path.exists():  # ZeroMQ would delete it, be it a file or another daemon's socket
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise InputError(f"cannot listen on ipc://{path}: it is in use")
    url = _bind(listener, f"ipc://{path}")
    path.chmod(0o600)
    return url


def allow_many_sockets() -> None:
    """The usual limit of 1,024 open files is fewer than the calls that one daemon can take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
