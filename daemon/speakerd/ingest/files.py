"""Audio files, decoded by FFmpeg's libraries."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soxr

from speakerd.engine.units import HIGHEST_RATE, LOWEST_RATE, Audio, Floats, engine_rate
from speakerd.errors import InputError
from speakerd.ingest.stereo import one_talker

LONGEST_FILE_S = 4 * 3600
# Playlists and the like are left out: they would have FFmpeg open other files and addresses.
FORMATS = "wav,w64,flac,ogg,mp3,mov,aac,nistsphere,aiff,au,caf,matroska,amr,asf"
_UNKNOWN_RIFF_SIZE = 0x7FF00000  # and above: written by a program that could not seek back
_LONGEST_OGG_PAGE = 65_307


def read_audio(path: Path, channel: int | None = None, longest_s: float = LONGEST_FILE_S) -> Audio:
    try:
        # Without its name, FFmpeg judges the file by its content alone.
        with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            return decode_audio(file, channel, longest_s)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def decode_audio(file: BinaryIO, channel: int | None, longest_s: float) -> Audio:
    """Decode one channel, counted from 1, at the rate that the engine works at."""
    channels, rate = _decode(file, longest_s)
    if channel is None:
        return Audio(one_talker(channels, rate), rate)
    if not 1 <= channel <= len(channels):
        raise InputError(f"there is no channel {channel}; it has {len(channels)}")
    return Audio(channels[channel - 1], rate)


def _decode(file: BinaryIO, longest_s: float) -> tuple[Floats, int]:
    _check_complete(file)
    try:
        container = av.open(file, "r", options={"format_whitelist": FORMATS})
    except av.FFmpegError, ValueError, OSError:
        raise InputError("not an audio file in a known format, or cut off before its index") from None
    with container:
        if not container.streams.audio:
            raise InputError("it holds no audio")
        stream = container.streams.audio[0]
        if not stream.cctx:
            raise InputError("its codec is not supported")
        if not LOWEST_RATE <= (own_rate := stream.cctx.rate) <= HIGHEST_RATE:
            raise InputError(f"its sample rate, {own_rate} Hz, is outside {LOWEST_RATE} to {HIGHEST_RATE} Hz")
        declared_s = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0.0
        rate, chunks, count = engine_rate(own_rate), [], 0
        try:
            for chunk in _chunks(container, stream, rate):
                chunks.append(chunk)
                count += len(chunk)
                if count > longest_s * rate:
                    raise InputError(f"it is longer than the limit of {longest_s / 60:g} minutes")
        except av.FFmpegError, ValueError:
            raise InputError("the file is cut off or damaged") from None
        # The length of a raw AAC, or of an MP3 without a header frame, is only a guess from its bit rate.
        exact = container.format.name not in ("aac", "amr", "mp3") or stream.start_time
    if exact and count / rate < 0.99 * declared_s - 0.1:
        raise InputError(f"the file is cut off: it holds {count / rate:.1f} of {declared_s:.1f} s")
    if not count:
        raise InputError("it holds no audio")
    channels = np.concatenate(chunks).T
    peak = max(channels.max(), -channels.min())
    if not np.isfinite(peak):
        raise InputError("it holds samples that are not numbers")
    return (channels / peak if peak > 2 else channels), rate  # some programs write floats on an integer's scale


def _chunks(container: av.container.InputContainer, stream: av.AudioStream, rate: int) -> Iterator[Floats]:
    floats = av.AudioResampler("flt", stream.cctx.layout, stream.cctx.rate, frame_size=1 << 15)
    count = stream.cctx.channels
    resampler = soxr.ResampleStream(stream.cctx.rate, rate, count)
    for decoded in chain(container.decode(stream), [None]):
        for frame in floats.resample(decoded):
            yield resampler.resample_chunk(frame.to_ndarray().reshape(-1, count))
    yield resampler.resample_chunk(np.zeros((0, count), np.float32), last=True)


def _check_complete(file: BinaryIO) -> None:
    """FFmpeg reads what there is of a cut-off WAV or Ogg file without a word."""
    head, size = file.read(8), file.seek(0, os.SEEK_END)
    if not size:
        raise InputError("the file is empty")
    if head.startswith(b"RIFF") and size + 64 < (declared := int.from_bytes(head[4:], "little")) < _UNKNOWN_RIFF_SIZE:
        raise InputError(f"the file is cut off: it holds {size} of {declared + 8} bytes")
    if head.startswith(b"OggS"):
        file.seek(max(0, size - _LONGEST_OGG_PAGE))
        page = file.read().rpartition(b"OggS\0")[2]
        if len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]]):
            raise InputError("the file is cut off in the middle of a page")
    file.seek(0)
