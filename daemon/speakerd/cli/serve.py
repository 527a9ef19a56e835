"""`speakerd serve`."""

import logging
import signal
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.config import config_option


@click.command()
@click.option("--events", metavar="URL", help="Where to publish events.")
@click.option("--control", metavar="URL", help="Where to take requests.")
@click.option("--audio", metavar="URL", help="Where to take audio.")
@click.option("--claim", metavar="NAME", help="The claim of every stream that brings none.")
@options.microphone
@click.option("--file", "files", type=options.PATH, multiple=True, help="Play a file as a live stream. Repeatable.")
@options.channel
@options.false_accept
@click.option("--max-streams", type=click.IntRange(1), default=1000, help="Further streams are refused.")
@click.option(
    "--idle-s", type=click.FloatRange(0.1), default=60.0, help="End a stream whose sender is quiet this long."
)
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info")
@options.data_dir
@options.bundle
@config_option
def serve(bundle: Path | None, log_level: str, **settings: Any) -> None:
    """Run the daemon. Its sockets are owner-only ipc:// unless their addresses are given."""
    import asyncio

    from speakerd.service import daemon
    from speakerd.service.logs import configure_logs
    from speakerd.service.settings import Settings
    from speakerd_models.bundle import load_bundle

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await daemon.serve(Settings(**settings), load_bundle(bundle), stop, ready=lambda _url: None)

    configure_logs(logging.getLevelNamesMapping()[log_level.upper()])
    asyncio.run(run())
