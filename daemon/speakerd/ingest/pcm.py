"""Raw mono samples."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from speakerd.engine.units import Floats, to_16_bits

Encoding = Literal["s16", "s16be", "f32", "ulaw", "alaw"]  # little-endian unless it says otherwise
_TYPES: dict[Encoding, np.dtype] = {
    "s16": np.dtype("<i2"),
    "s16be": np.dtype(">i2"),
    "f32": np.dtype("<f4"),
    "ulaw": np.dtype("u1"),
    "alaw": np.dtype("u1"),
}
_SIZES = {encoding: kind.itemsize for encoding, kind in _TYPES.items()}


class Format(NamedTuple):
    rate: int
    encoding: Encoding

    @property
    def sample_bytes(self) -> int:
        return _SIZES[self.encoding]

    @property
    def bytes_per_s(self) -> int:
        return self.rate * _SIZES[self.encoding]

    def silence(self, samples: int) -> bytes:
        return {"ulaw": b"\xff", "alaw": b"\xd5"}.get(self.encoding, bytes(self.sample_bytes)) * samples


@cache
def _g711(encoding: Encoding) -> Floats:
    import av

    decoder = av.AudioCodecContext.create("pcm_mulaw" if encoding == "ulaw" else "pcm_alaw", "r")
    decoder.sample_rate, decoder.layout = 8_000, "mono"
    return decode(decoder.decode(av.Packet(bytes(range(256))))[0].to_ndarray().tobytes(), "s16")


def decode(pcm: bytes | bytearray, encoding: Encoding) -> Floats:
    """A last, incomplete sample is left out."""
    samples = np.frombuffer(pcm, _TYPES[encoding], len(pcm) // _SIZES[encoding])
    if encoding in ("ulaw", "alaw"):
        return _g711(encoding).take(samples, mode="wrap")  # the quickest mode
    return samples if encoding == "f32" else np.multiply(samples, 1 / 32768, dtype=np.float32)


def encode_s16(samples: Floats) -> bytes:
    return to_16_bits(samples).astype("<i2").tobytes()
