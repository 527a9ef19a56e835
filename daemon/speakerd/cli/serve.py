"""`speakerd serve`."""

import logging
import signal
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.config import config_option

REHEARSAL_S = 3


@click.command()
@click.option("--events", metavar="URL", help="Where to publish events.")
@click.option("--control", metavar="URL", help="Where to take requests.")
@click.option("--audio", metavar="URL", help="Where to take audio.")
@click.option("--claim", metavar="NAME", help="The claim of every stream that brings none.")
@click.option("--rtp", metavar="HOST:PORT", help="Take RTP calls, a stream for each sender.")
@options.rtp_payloads
@click.option("--rtp-idle-s", type=click.FloatRange(0.1), default=10.0, help="End an RTP stream after this silence.")
@click.option("--audiosocket", metavar="HOST:PORT", help="Take calls from Asterisk's AudioSocket.")
@click.option("--audiosocket-rate", type=options.RATE, help="The rate of AudioSocket audio, whatever its label.")
@click.option("--allow", metavar="NETWORK", multiple=True, help="An address or network that may send. Repeatable.")
@click.option("--http", metavar="HOST:PORT", help="Take WebSocket calls from Twilio, FreeSWITCH and Asterisk.")
@click.option("--tls-cert", type=options.PATH, help="A PEM certificate chain for --http.")
@click.option("--tls-key", type=options.PATH, help="Its private key, if that is in another file.")
@click.option("--twilio-url", metavar="URL", help="The wss:// address that Twilio is given, for its signature.")
@click.option("--twilio-auth-token", envvar="TWILIO_AUTH_TOKEN", show_envvar=True, help="The account's auth token.")
@options.microphone
@click.option("--file", "files", type=options.PATH, multiple=True, help="Play a file as a live stream. Repeatable.")
@options.channel
@options.false_accept
@click.option("--max-streams", type=click.IntRange(1), default=1000, help="Further streams are refused.")
@click.option("--idle-s", type=click.FloatRange(0.1), default=60.0, help="The same for ZeroMQ and allotted ports.")
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info")
@options.data_dir
@options.bundle
@config_option
def serve(bundle: Path | None, log_level: str, **settings: Any) -> None:
    """Run the daemon. Its sockets are owner-only ipc:// unless their addresses are given."""
    import asyncio

    import uvloop

    from speakerd.engine.units import Audio
    from speakerd.ingest.files import read_audio
    from speakerd.service import daemon
    from speakerd.service.logs import configure_logs
    from speakerd.service.settings import Settings
    from speakerd.service.sockets import allow_many_sockets
    from speakerd_models.bundle import load_bundle
    from speakerd_models.demo import CLIPS

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await daemon.serve(Settings(**settings), load_bundle(bundle), stop, lambda _url: None, rehearsal)

    samples, rate = read_audio(CLIPS["owner"])
    rehearsal = Audio(samples[: REHEARSAL_S * rate], rate)
    allow_many_sockets()
    configure_logs(logging.getLevelNamesMapping()[log_level.upper()])
    uvloop.run(run())
