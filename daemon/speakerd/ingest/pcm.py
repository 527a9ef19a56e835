"""Raw mono PCM, little-endian."""

from typing import Literal

import numpy as np

from speakerd.engine.feed import to_16_bits
from speakerd.engine.units import Floats

Encoding = Literal["s16", "f32"]
SAMPLE_BYTES: dict[Encoding, int] = {"s16": 2, "f32": 4}


def decode(pcm: bytes | bytearray, encoding: Encoding) -> Floats:
    if encoding == "f32":
        return np.frombuffer(pcm, "<f4")
    return np.multiply(np.frombuffer(pcm, "<i2"), 1 / 32768, dtype=np.float32)


def encode_s16(samples: Floats) -> bytes:
    return to_16_bits(samples).astype("<i2").tobytes()
