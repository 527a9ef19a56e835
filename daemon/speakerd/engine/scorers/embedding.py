"""The built-in neural scorers. Each frame passes through a network once, and pooling is running sums."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from numba import njit

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import Blocks
from speakerd.engine.network import Network
from speakerd.engine.normalise import voice_view
from speakerd.engine.scorers.vectors import Vectors, unit_rows
from speakerd.engine.spectrum import BANDS, FLOOR, NARROW_BANDS
from speakerd.engine.units import WIDEBAND, Array, Floats

BUCKET_BLOCKS = 4  # sums are kept, and forgotten, a second of speech at a time
VARIANCE_FLOOR = np.float32(1e-3)


@njit(cache=True, nogil=True, fastmath=True)
def pool(moments: Array, pooled: Floats) -> None:
    """From (sums, sums of squares, count) to (means, deviations). Nothing is written if the count is under 1."""
    if moments[-1] >= 1:
        width, share = len(pooled) // 2, np.float32(1 / moments[-1])
        squares, deviations = moments[width:], pooled[width:]
        for d in range(width):
            pooled[d] = mean = np.float32(moments[d]) * share
            variance = np.float32(squares[d]) * share - mean * mean
            deviations[d] = np.sqrt(max(variance, np.float32(0)) + VARIANCE_FLOOR)


@njit(cache=True, nogil=True, fastmath=True)
def pool_rows(moments: Floats, pooled: Floats) -> float:
    """Pool them as one, and return their count."""
    total = moments[0].copy()
    for row in range(1, len(moments)):
        for d in range(len(total)):
            total[d] += moments[row, d]
    pool(total, pooled)
    return float(total[-1])


@njit(cache=True, nogil=True, fastmath=True)
def add_moments(hidden: Floats, speech: Array, new: Floats, bucket: Floats, total: Array) -> None:
    """Each row of `hidden` stands for several frames, and weighs as many as are speech. `new` gets the block's own."""
    width, stride = hidden.shape[1], len(speech) // len(hidden)
    new[:] = 0
    sums, squares = new[:width], new[width:]
    for t in range(len(hidden)):
        weight = np.float32(speech[t * stride : (t + 1) * stride].sum())
        for d in range(width):
            sums[d] += weight * hidden[t, d]
            squares[d] += weight * hidden[t, d] * hidden[t, d]
        new[-1] += weight
    for d in range(len(new)):
        bucket[d] += new[d]
        total[d] += new[d]


@njit(cache=True, nogil=True)
def _shorten(bucket: Floats, total: Array) -> Array:
    """Keep the upper half of each float. `total` loses what is cut off, so that it can later lose the rest."""
    kept = ((bucket.view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16)).astype(np.uint16)
    total -= bucket - _lengthen(kept)
    return kept


@njit(cache=True, nogil=True)
def _lengthen(kept: Array) -> Floats:
    return (kept.astype(np.uint32) << np.uint32(16)).astype(np.uint32).view(np.float32)


class Sums:
    """One stream's place in the network, and the moments of its output back to the horizon."""

    __slots__ = ("_closed", "_number", "bucket", "latest", "network", "total")

    def __init__(self, network: Array, width: int) -> None:
        self.network = network
        self.bucket, self.total = np.zeros(2 * width + 1, np.float32), np.zeros(2 * width + 1)
        self.latest: Floats = np.zeros((BUCKET_BLOCKS, len(self.bucket)), np.float32)  # the last blocks, in a ring
        self._number = 0
        self._closed: deque[tuple[int, Array]] = deque()

    def move_to(self, block: int) -> None:
        if (number := block // BUCKET_BLOCKS) != self._number:
            self._closed.append((self._number, _shorten(self.bucket, self.total)))
            self._number, self.bucket[:] = number, 0

    def finish(self) -> None:
        """No more will be heard, or forgotten."""
        self.network = self.bucket = self.latest = np.zeros(0, np.float32)
        self._closed.clear()

    def closed(self) -> list[Floats]:
        return [_lengthen(kept) for _, kept in self._closed]

    def since(self, block: int) -> Array:
        while self._closed and self._closed[0][0] < block // BUCKET_BLOCKS:
            self.total -= _lengthen(self._closed.popleft()[1])
        return self.total


class Embedding(Vectors):
    kind = "embedding"
    bands = slice(0, NARROW_BANDS)

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        super().__init__(bundle, name)
        self._network = Network(bundle.networks[self.name])
        self._nothing = np.zeros(2 * self._network.width + 1)

    def fold(self, many: Sequence[Evidence], blocks: Blocks) -> None:
        self._fold(many, blocks.mel, blocks.mean, blocks.speech)

    def _fold(self, many: Sequence[Evidence], mel: Floats, mean: Floats, speech: Array) -> None:
        for heard in many:
            if self.name not in heard.states:
                heard.states[self.name] = Sums(self._network.start(), self._network.width)
        states: list[Sums] = [heard.states[self.name] for heard in many]
        view = voice_view(mel, mean, self.bands.start, self.bands.stop)
        (hidden,) = self._network.run(view, [sums.network for sums in states])
        for heard, sums, rows, spoken in zip(many, states, hidden, speech, strict=True):
            sums.move_to(block := heard.blocks.end - 1)
            add_moments(rows, spoken, sums.latest[block % BUCKET_BLOCKS], sums.bucket, sums.since(heard.blocks.first))

    def _moments(self, heard: Evidence) -> Array:
        sums = heard.states.get(self.name)
        return sums.since(heard.blocks.first) if sums else self._nothing

    def _rows(self, count: int) -> Floats:
        return np.zeros((count, 2 * self._network.width), np.float32)

    def raw(self, groups: Sequence[Sequence[Evidence]]) -> Floats:
        pooled = self._rows(len(groups))
        for own, row in zip(groups, pooled, strict=True):
            pool(self._moments(own[0]) if len(own) == 1 else np.sum([*map(self._moments, own)], axis=0), row)
        return pooled

    def latest_seconds(self, many: Sequence[Evidence]) -> Floats:
        """Of each stream's latest second of speech: the unit vector times the amount of speech.

        It has a projection of its own, which keeps what holds through one call but differs from day to day.
        """
        pooled = self._rows(len(many))
        counts = [pool_rows(heard.states[self.name].latest, row) for heard, row in zip(many, pooled, strict=True)]
        pooled -= self.arrays["call_centre"]
        return unit_rows(pooled @ self.arrays["call_projection"]) * np.array(counts, np.float32)[:, None]


class Wideband(Embedding):
    """The same design, on higher bands. It answers only if both stream and enrolment have the upper band."""

    kind = "wideband"
    bands = slice(24, BANDS)  # from 1.5 kHz, as what `embedding` hears below that would only count twice
    LEAST_SHARE = 0.25  # of the speech, so that a few misjudged blocks give no answer
    SILENT = math.log(FLOOR) + 1e-3  # as the upper band of 8 kHz audio is

    def fold(self, many: Sequence[Evidence], blocks: Blocks) -> None:
        rows = np.flatnonzero(blocks.handset.argmax(axis=1) == WIDEBAND)
        if len(rows := rows[blocks.mel[rows, :, -1].max(axis=1) > self.SILENT]):
            self._fold([many[row] for row in rows.tolist()], blocks.mel[rows], blocks.mean[rows], blocks.speech[rows])

    def _moments(self, heard: Evidence) -> Array:
        moments = super()._moments(heard)
        return moments if moments[-1] >= self.LEAST_SHARE * len(heard.features) else self._nothing

    def raw(self, groups: Sequence[Sequence[Evidence]]) -> Floats:
        if any(self.name in heard.states for own in groups for heard in own):
            return super().raw(groups)
        return self._rows(len(groups))
