"""The engine's clock and array types.

Audio advances in blocks of a quarter second, counted from a stream's first sample. That is why
scores do not depend on how the audio was chunked.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Arrays = dict[str, Array]

NARROW_RATE = 8_000
WIDE_RATE = 16_000
LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000
FRAMES_PER_S = 80
BLOCKS_PER_S = 4
BLOCK_FRAMES = FRAMES_PER_S // BLOCKS_PER_S
WINDOW_S = 0.032
LEAST_ENROLMENT_S = 8.0
HORIZON_BLOCKS = 256  # of those that hold speech: about a minute of it

HANDSETS = ("carbon", "electret", "mobile", "wideband")
WIDEBAND = HANDSETS.index("wideband")


def engine_rate(rate: int) -> int:
    return NARROW_RATE if rate <= NARROW_RATE else WIDE_RATE


def to_16_bits(samples: Floats) -> Floats:
    return np.rint(np.nan_to_num(samples).clip(-1, 32767 / 32768) * 32768)


def overlap(rate: int) -> int:
    """The samples before a block that its first frame reaches back to."""
    return round(WINDOW_S * rate) - rate // FRAMES_PER_S


class Audio(NamedTuple):
    samples: Floats  # mono; full scale is 1
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate
