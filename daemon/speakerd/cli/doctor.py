"""`speakerd doctor`."""

import os
import shutil
import socket
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from speakerd.cli.serve import serving_options, settings_of
from speakerd.errors import InputError
from speakerd_client import Client, DaemonError
from speakerd_client.discovery import running_daemon

if TYPE_CHECKING:
    from speakerd.service.settings import Settings

LEAST_FREE_BYTES = 100 << 20


def _bundle(settings: Settings) -> str:
    from speakerd.service.reload import judge_for
    from speakerd_models.bundle import load_bundle
    from speakerd_models.demo import rehearsal

    engine = judge_for(settings, load_bundle(settings.bundle)).engine
    engine.enrol(engine.hear([rehearsal()]), least_s=0)
    return f"{settings.bundle or 'the shipped one'} enrols speech with {', '.join(engine.scorers)}"


def _store(settings: Settings) -> str:
    from speakerd.store.database import Store
    from speakerd.store.file import FILE_NAME

    if not (path := settings.data_dir / FILE_NAME).exists():
        if not os.access(next(each for each in path.absolute().parents if each.exists()), os.W_OK):
            raise InputError(f"{settings.data_dir} cannot be written; choose another --data-dir")
        return f"none yet; it will be {path}"
    if all(stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (path, path.parent)):
        raise InputError(f"others can read {path}; run chmod 600 on it")
    if (free := shutil.disk_usage(path).free) < LEAST_FREE_BYTES:
        raise InputError(f"only {free >> 20} MB are free beside {path}")
    if running_daemon(settings.data_dir) and not settings.store_key:
        return f"{path} is open in the daemon, with {free >> 20:,} MB free"
    with closing(Store(settings.data_dir, settings.store_key)) as store:
        if damage := store.damage():
            raise InputError(f"{path} is damaged, so restore it from an export: {damage.splitlines()[-1]}")
        kind = "encrypted" if settings.store_key else "not encrypted"
        return f"{path} is whole and {kind}, with {store.count('')[0]} enrolled and {free >> 20:,} MB free"


def _microphone(settings: Settings) -> str:
    from speakerd.ingest.microphone import Microphone

    try:
        with closing(Microphone(settings.device, lambda _message: None).chunks()) as chunks:
            peak = max(float(abs(chunk).max(initial=0)) for _, chunk in zip(range(10), chunks, strict=False))
    except InputError as error:
        if settings.mic or settings.device:
            raise
        return f"not needed, and {error}"
    return "it gives sound" if peak else "it opens, but gives only silence; is it muted?"


def _sockets(settings: Settings) -> str:
    from speakerd.ingest.addresses import Address, listening_socket
    from speakerd.service.current import Current
    from speakerd.service.sockets import uses_curve

    if url := running_daemon(settings.data_dir):
        with Client(url, timeout_s=5) as client:
            started, status = time.monotonic(), client.status()
            client.subscribe().close()
            client.open(8_000, record=True).close()
        listening = ", ".join(f"{name} {address}" for name, address in status["listening"].items())
        return f"the daemon scores within {1000 * (time.monotonic() - started):.0f} ms, and listens on {listening}"
    with suppress(FileNotFoundError):  # the data folder is yet to be made
        Current(settings)
    uses_curve(settings)
    given = {
        name: getattr(settings, name) or "" for name in ("rtp", "audiosocket", "http", "control", "events", "audio")
    }
    ports = {
        name: text.removeprefix("tcp://").replace(":*", ":0").replace("*:", "0.0.0.0:")
        for name, text in given.items()
        if text and not text.startswith("ipc://")
    }
    for name, address in ports.items():
        listening_socket(Address.parse(address), socket.SOCK_DGRAM if name == "rtp" else socket.SOCK_STREAM).close()
    return "no daemon is running" + f"; the ports of {', '.join(ports)} are free" * bool(ports)


def _passes(name: str, check: Callable[[], str]) -> bool:
    try:
        passed, text = True, check()
    except (InputError, DaemonError, OSError) as error:
        passed, text = False, str(error)
    click.echo(f"{click.style('ok  ', 'green') if passed else click.style('FAIL', 'red')}  {name:10}  {text}")
    return passed


@click.command()
@serving_options
def doctor(**given: Any) -> int:
    """Check the bundle, store, microphone and sockets that `serve` would use. Exits with 1 if any check fails."""
    checks = {"bundle": _bundle, "store": _store, "microphone": _microphone, "sockets": _sockets}
    return int(not all([_passes(name, partial(check, settings_of(given))) for name, check in checks.items()]))  # noqa: C419
