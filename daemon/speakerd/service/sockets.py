"""Binds ZeroMQ sockets where only this machine can reach them."""

import ipaddress
import resource
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import zmq
import zmq.asyncio

from speakerd.errors import InputError
from speakerd.service.settings import LARGEST_MESSAGE

OPEN_FILES = 10_240


def bind(listener: zmq.asyncio.Socket, url: str) -> str:
    """Return the address that clients connect to, with the port filled in where it was `*`."""
    listener.maxmsgsize = LARGEST_MESSAGE
    scheme, _, place = url.partition("://")
    if scheme == "ipc" and place and place[0] not in "@*":
        path = Path(place).absolute()
        _check_unused(path)
        url = f"ipc://{path}"
    elif scheme == "tcp":
        url = url.replace("//localhost:", "//127.0.0.1:")
        listener.ipv6 = _loopback(url).version == 6
    else:
        raise InputError(f"{url} is not an address such as ipc://PATH or tcp://127.0.0.1:PORT")
    try:
        listener.bind(url)
    except zmq.ZMQError as error:
        raise InputError(f"cannot listen on {url}: {zmq.strerror(error.errno or 0)}") from None
    if scheme == "ipc":
        path.chmod(0o600)
    return listener.getsockopt_string(zmq.LAST_ENDPOINT)


def allow_many_sockets() -> None:
    """The usual limit of 1,024 open files is fewer than the calls that one daemon can take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _loopback(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    with suppress(ValueError):
        if (address := ipaddress.ip_address(urlsplit(url).hostname or "")).is_loopback:
            return address
    raise InputError(f"{url} is not a loopback address; speakerd has no authentication, so it will not listen there")


def _check_unused(path: Path) -> None:
    """ZeroMQ deletes whatever is at an ipc path, be it a file or another daemon's socket."""
    if path.exists():
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise InputError(f"cannot listen on ipc://{path}: it is in use")
