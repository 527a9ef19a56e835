"""Audio for a command: from files or from the microphone, in chunks to send."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import click

if TYPE_CHECKING:
    from speakerd.engine.units import Audio, Floats

FILE_CHUNK_S = 2.0
LIVE_CHUNK_S = 0.25


class Source(NamedTuple):
    rate: int
    chunks: Iterator["Floats"]


def one_of(files: bool, mic: bool) -> None:
    if files == mic:
        raise click.UsageError("give either a file or --mic")


def from_file(audio: "Audio", speed: float | None = None) -> Source:
    """As fast as it is taken, or at `speed` times real time."""

    def chunks() -> Iterator["Floats"]:
        size, started = round((LIVE_CHUNK_S if speed else FILE_CHUNK_S) * audio.rate), time.monotonic()
        for first in range(0, len(audio.samples), size):
            if speed:
                time.sleep(max(0, started + first / audio.rate / speed - time.monotonic()))
            yield audio.samples[first : first + size]

    return Source(audio.rate, chunks())


def from_microphone(device: str | None, longest_s: float, prompt: str) -> Source:
    """Ends after `longest_s`, or at Ctrl-C."""
    from speakerd.ingest.microphone import RATE, Microphone

    microphone = Microphone(device, lambda message: click.echo(message, err=True))
    click.echo(prompt, err=True)

    def chunks() -> Iterator["Floats"]:
        count = 0
        for chunk in microphone.chunks():
            yield chunk
            count += len(chunk)
            if count >= longest_s * RATE:
                return

    return Source(RATE, chunks())
