"""`speakerd demo --web`: a daemon with a console, and calls that show each thing that it can find."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click
import soxr

from speakerd.cli.console import show_console
from speakerd.engine.units import NARROW_RATE
from speakerd.ingest.files import read_audio
from speakerd.ingest.pcm import encode_s16
from speakerd.service.daemon import running
from speakerd.service.logs import configure_logs
from speakerd.service.settings import Settings
from speakerd_client import Client, DaemonError
from speakerd_models.bundle import load_bundle
from speakerd_models.demo import CLIPS

STEP_S = 0.125
STEP_BYTES = round(2 * NARROW_RATE * STEP_S)
OWNER, KNOWN = "owner", "known impostor"
CALLS = {  # each one's claim, and what is said
    "owner-calls": (OWNER, ["owner"] * 3),
    "no-claim": (None, ["owner"] * 2),
    "similar-voice": (OWNER, ["similar"] * 2),
    "on-a-watchlist": (OWNER, ["impostor"] * 2),
    "taken-over": (OWNER, ["owner", "owner", "impostor", "impostor"]),
    "replayed": (OWNER, ["enrolment"]),
}


def _line(client: Client, name: str, claim: str | None, pcm: bytes, delay: int) -> Iterator[None]:
    """One call after another, a step at a time."""
    yield from itertools.repeat(None, delay)
    for number in itertools.count(1):
        with suppress(DaemonError):  # its speaker was deleted in the console
            stream = client.open(NARROW_RATE, claim, stream=f"{name}-{number}")
            for start in range(0, len(pcm), STEP_BYTES):
                yield stream.send(pcm[start : start + STEP_BYTES])
            stream.close()
        yield from itertools.repeat(None, round(3 / STEP_S))


def run_calls(bundle: Path | None, no_browser: bool) -> NoReturn:
    said = {name: encode_s16(soxr.resample(*read_audio(path), NARROW_RATE)) for name, path in CLIPS.items()}
    configure_logs("error")
    with (
        tempfile.TemporaryDirectory(prefix="speakerd-") as folder,
        running(lambda: (Settings(Path(folder), http="127.0.0.1:0", private=True), load_bundle(bundle))) as url,
        Client(url) as client,
    ):
        client.enrol(OWNER, files=[CLIPS["enrolment"]])
        client.enrol(KNOWN, files=[CLIPS["impostor-enrolment"]])
        client.set_listed("fraud", KNOWN)
        click.echo("The console is at this address. Stop with Ctrl-C.")
        show_console(client, Path(folder), no_browser)
        lines = [
            _line(client, name, claim, b"".join(said[clip] for clip in clips), 5 * n)
            for n, (name, (claim, clips)) in enumerate(CALLS.items())
        ]
        due = time.monotonic()
        while True:
            for line in lines:
                next(line)
            time.sleep(max(0, (due := due + STEP_S) - time.monotonic()))
