"""Gives a command a daemon: the running one, or else one of its own."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from speakerd.errors import InputError
from speakerd_client import Client
from speakerd_client.discovery import running_daemon


@contextmanager
def connect(
    control: str | None, data_dir: Path, bundle: Path | None, false_accept: float | None = None
) -> Iterator[Client]:
    with ExitStack() as stack:
        control = control or running_daemon(data_dir)
        client = stack.enter_context(
            Client(control or stack.enter_context(_own_daemon(data_dir, bundle, false_accept)))
        )
        if control:
            _check_same(client, bundle, false_accept)
        yield client


def connect_to_running(control: str | None, data_dir: Path) -> Client:
    if url := control or running_daemon(data_dir):
        return Client(url)
    raise InputError(f"no daemon is running for {data_dir}; start one with `speakerd serve`")


def _check_same(client: Client, bundle: Path | None, false_accept: float | None) -> None:
    """An option that the running daemon does not have must not be passed over in silence."""
    if false_accept is not None and false_accept != (own := client.status()["false_accept"]):
        raise InputError(f"the running daemon decides at --false-accept {own:g}; restart it to change that")
    if bundle is not None:
        from speakerd_models.bundle import load_bundle

        if load_bundle(bundle).hash != client.status()["bundle"]:
            raise InputError(f"the running daemon uses another bundle than {bundle}; restart it to change that")


@contextmanager
def _own_daemon(data_dir: Path, bundle: Path | None, false_accept: float | None) -> Iterator[str]:
    from speakerd.service.daemon import running
    from speakerd.service.logs import configure_logs
    from speakerd.service.settings import Settings
    from speakerd_models.bundle import load_bundle

    configure_logs(logging.ERROR)
    with running(Settings(data_dir, false_accept=false_accept, private=True), load_bundle(bundle)) as url:
        yield url
