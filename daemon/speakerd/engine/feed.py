"""Turns PCM in chunks of any size and rate into whole blocks."""

import numpy as np
import soxr
from numba import njit

from speakerd.engine.tape import Tape
from speakerd.engine.units import BLOCKS_PER_S, Floats, engine_rate, overlap

LOUDEST = np.float32(100)  # far beyond full scale, and far from overflow


@njit(cache=True, nogil=True)
def _limit(samples: Floats) -> None:
    for n in range(len(samples)):
        samples[n] = min(samples[n], LOUDEST) if samples[n] > -LOUDEST else -LOUDEST  # also removes NaN


class Feed:
    def __init__(self, rate: int) -> None:
        self.rate = engine_rate(rate)
        self._resampler = None if rate == self.rate else soxr.ResampleStream(rate, self.rate, 1)
        self.block = self.rate // BLOCKS_PER_S
        self._overlap = overlap(self.rate)
        self._samples = Tape()  # the overlap, then all that waits
        self._samples.append(np.zeros(self._overlap, np.float32))
        self._received = self._taken = 0
        self.closed = False

    def push(self, samples: Floats) -> None:
        _limit(samples := np.array(samples, np.float32))
        self._append(self._resampler.resample_chunk(samples) if self._resampler else samples)

    def close(self) -> None:
        """No more will come: the last block may be short."""
        if self._resampler and not self.closed:
            self._append(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        self.closed = True

    def _append(self, samples: Floats) -> None:
        self._samples.append(samples)
        self._received += len(samples)

    @property
    def ready(self) -> bool:
        return self._received - self._taken >= (1 if self.closed else self.block)

    @property
    def audio_s(self) -> float:
        return self._taken / self.rate

    @property
    def waiting_s(self) -> float:
        return (self._received - self._taken) / self.rate

    def take(self) -> Floats:
        """The next block, after the overlap that its first frame needs."""
        if (missing := self.block - (self._received - self._taken)) > 0:
            self._samples.append(np.zeros(missing, np.float32))
        self._taken = min(self._taken + self.block, self._received)
        block = self._samples.rows[: self._overlap + self.block]
        self._samples.forget_before(self._samples.first + self.block)
        return block
