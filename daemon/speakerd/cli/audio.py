"""Audio for a command: from files, standard input or the microphone, in chunks to send."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from speakerd.errors import InputError

if TYPE_CHECKING:
    from speakerd.engine.units import Audio, Floats
    from speakerd.ingest.pcm import Encoding

CAPTURE_SUFFIXES = (".pcap", ".pcapng", ".cap")
FILE_MARKS = (b"RIFF", b"fLaC", b"OggS", b"NIST", b"ID3\x03", b"ID3\x04")
FILE_CHUNK_S = 2.0
LIVE_CHUNK_S = 0.25


class Source(NamedTuple):
    rate: int
    chunks: Iterator[Floats]


def one_of(files: bool, mic: bool) -> None:
    if files == mic:
        raise click.UsageError("give either a file or --mic")


def from_file(audio: Audio, speed: float | None = None) -> Source:
    """As fast as it is taken, or at `speed` times real time."""

    def chunks() -> Iterator[Floats]:
        size, started = round((LIVE_CHUNK_S if speed else FILE_CHUNK_S) * audio.rate), time.monotonic()
        for first in range(0, len(audio.samples), size):
            if speed:
                time.sleep(max(0, started + first / audio.rate / speed - time.monotonic()))
            yield audio.samples[first : first + size]

    return Source(audio.rate, chunks())


def read(path: Path, channel: int | None, rtp_payloads: Sequence[str] = (), **limit: float) -> Audio:
    """An audio file, or a call in a packet capture."""
    if path.suffix.lower() in CAPTURE_SUFFIXES:
        from speakerd.ingest.capture import read_capture
        from speakerd.ingest.rtp.packet import payload_types

        return read_capture(path, channel, payload_types(rtp_payloads))
    from speakerd.ingest.files import read_audio

    return read_audio(path, channel, **limit)


def from_standard_input(rate: int | None, encoding: Encoding) -> Source:
    """Raw mono samples, passed on as they come."""
    from speakerd.ingest.pcm import Format, decode

    if rate is None:
        raise click.UsageError("raw audio on standard input needs --rate")
    form = Format(rate, encoding)

    def chunks() -> Iterator[Floats]:
        pcm, first = b"", True
        while more := os.read(sys.stdin.fileno(), round(FILE_CHUNK_S * form.bytes_per_s)):
            if first and more.startswith(FILE_MARKS):
                raise InputError("standard input holds an audio file, not raw samples; give the file's path")
            pcm, first = pcm + more, False
            yield decode(pcm, encoding)
            pcm = pcm[len(pcm) - len(pcm) % form.sample_bytes :]

    return Source(rate, chunks())


def from_microphone(device: str | None, longest_s: float, prompt: str) -> Source:
    """Ends after `longest_s`, or at Ctrl-C."""
    from speakerd.ingest.microphone import RATE, Microphone

    microphone = Microphone(device, lambda message: click.echo(message, err=True))
    click.echo(prompt, err=True)

    def chunks() -> Iterator[Floats]:
        count = 0
        for chunk in microphone.chunks():
            yield chunk
            count += len(chunk)
            if count >= longest_s * RATE:
                return

    return Source(RATE, chunks())
