"""Gives a command a daemon: the running one, or else one of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speakerd.cli.options import bundle_in_use
from speakerd.errors import InputError
from speakerd_client import Client
from speakerd_client.discovery import running_daemon


@contextmanager
def connect(
    control: str | None,
    data_dir: Path,
    bundle: Path | None,
    key: Path | None = None,
    store_key: Path | None = None,
    false_accept: float | str | None = None,
) -> Iterator[Client]:
    if control or running_daemon(data_dir):
        with connect_to_running(control, data_dir, key) as client:
            _check_same(client, bundle, false_accept)
            yield client
        return
    from speakerd.service.daemon import running
    from speakerd.service.logs import configure_logs
    from speakerd.service.settings import Settings
    from speakerd_models.bundle import load_bundle

    settings = Settings(data_dir, store_key, false_accept=false_accept, log_level="error", private=True)
    configure_logs(settings.log_level)
    with running(lambda: (settings, load_bundle(bundle_in_use(bundle, data_dir)))) as url, Client(url) as client:
        yield client


def connect_to_running(control: str | None, data_dir: Path, key: Path | None = None) -> Client:
    if url := control or running_daemon(data_dir):
        return Client(url, key=key)
    raise InputError(f"no daemon is running for {data_dir}; start one with `speakerd serve`")


def _check_same(client: Client, bundle: Path | None, false_accept: float | str | None) -> None:
    """An option that the running daemon does not have must not be passed over in silence."""
    if false_accept is not None and false_accept not in ((own := client.status())["false_accept"], own["asked"]):
        raise InputError(f"the running daemon decides at --false-accept {own['false_accept']:g}; change that there")
    if bundle is not None:
        from speakerd_models.bundle import load_bundle

        if load_bundle(bundle).hash != client.status()["bundle"]:
            raise InputError(f"the running daemon uses another bundle than {bundle}; change that there")
