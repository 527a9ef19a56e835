"""Decoders for the payloads of telephone packets."""

from abc import ABC, abstractmethod
from typing import NamedTuple, cast

import av
import numpy as np

from speakerd.engine.units import HIGHEST_RATE, LOWEST_RATE, WIDE_RATE
from speakerd.errors import InputError
from speakerd.ingest.pcm import Encoding, Format

_RAW: dict[str, Encoding] = {"pcmu": "ulaw", "pcma": "alaw", "l16": "s16be"}
_COMPRESSED = {"g722": ("g722", WIDE_RATE), "opus": ("libopus", 48_000)}
_CLOCKS = {"pcmu": 8_000, "pcma": 8_000, "g722": 8_000, "opus": 48_000}  # G.722's is half its sample rate


class Codec(NamedTuple):
    """As in an SDP `a=rtpmap` line."""

    name: str
    clock: int
    channels: int = 1

    @classmethod
    def parse(cls, text: str) -> Codec:
        name, *numbers = text.lower().split("/")
        if name not in _RAW | _COMPRESSED or len(numbers) > 2 or not all(each.isdecimal() for each in numbers):
            raise InputError(f"{text!r} is not one of PCMU, PCMA, G722, opus or L16/RATE")
        codec = cls(name, _CLOCKS.get(name, 0)) if name in _CLOCKS else cls(name, *map(int, numbers or ["0"]))
        if not LOWEST_RATE <= codec.clock <= HIGHEST_RATE or codec.channels not in (1, 2):
            raise InputError(f"{text!r} needs a sample rate and at most two channels, as in L16/16000")
        return codec

    def decoder(self) -> Decoder:
        return _Raw(self) if self.name in _RAW else _Compressed(*_COMPRESSED[self.name])


class Decoder(ABC):
    format: Format

    @abstractmethod
    def decode(self, payload: bytes) -> bytes:
        """Whole samples in `format`; none for a damaged payload."""


class _Raw(Decoder):
    def __init__(self, codec: Codec) -> None:
        self.format = Format(codec.clock, _RAW[codec.name])
        self._frame_bytes = self.format.sample_bytes * codec.channels
        self._stereo = codec.channels == 2

    def decode(self, payload: bytes) -> bytes:
        if len(payload) % self._frame_bytes:
            return b""
        return np.frombuffer(payload, ">i2")[::2].tobytes() if self._stereo else payload


class _Compressed(Decoder):
    def __init__(self, name: str, rate: int) -> None:
        self.format = Format(rate, "s16")
        self._context = cast(av.AudioCodecContext, av.CodecContext.create(name, "r"))
        self._context.sample_rate, self._context.layout = rate, "mono"

    def decode(self, payload: bytes) -> bytes:
        if not payload:  # an empty packet would tell the decoder that the stream is over
            return b""
        try:
            frames = self._context.decode(av.Packet(payload))
        except av.FFmpegError:
            return b""
        return b"".join(bytes(frame.planes[0])[: 2 * frame.samples] for frame in frames)
