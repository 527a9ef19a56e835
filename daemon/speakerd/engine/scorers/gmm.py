"""The Gaussian mixture scorer: MAP-adapted means against a background model, on each frame's top components."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numba import njit

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import STEP
from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.tape import Tape
from speakerd.engine.units import Array, Arrays, Floats

TOP = 5
MIXTURE = ("weights", "means", "variances")
CERTAIN = 65_535  # posteriors are kept as uint16
LANES = 8  # a model's row is a slope for each feature, an offset, and padding to a multiple of this
CHUNK_FRAMES = 256  # whose densities stay in cache
_TAKEN = np.int32(-(2**31))


def density_matrix(weights: Array, means: Array, variances: Array) -> Floats:
    """The matrix that takes `powers` to each component's weighted log density."""
    offset = np.log(weights) - 0.5 * (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
    return np.vstack([(means / variances).T, -0.5 / variances.T, offset]).astype(np.float32, order="C")


@njit(cache=True, nogil=True)
def powers(features: Array) -> Floats:
    """Each frame's features, their squares, and 1."""
    width = features.shape[1]
    rows = np.ones((len(features), 2 * width + 1), np.float32)
    for t in range(len(features)):
        squares = rows[t, width:]
        for d in range(width):
            rows[t, d] = x = np.float32(features[t, d]) * STEP
            squares[d] = x * x
    return rows


@njit(cache=True, nogil=True)
def top_components(densities: Floats) -> Array:
    """For each frame, [2, TOP]: its likeliest components, and their posteriors among themselves."""
    top = np.zeros((len(densities), 2, TOP), np.uint16)
    best, keys = np.empty(TOP, np.float32), np.empty(densities.shape[1], np.int32)
    low = np.int32(2 ** np.ceil(np.log2(len(keys))) - 1)
    for t in range(len(densities)):
        bits = densities[t].view(np.int32)
        for c in range(len(keys)):  # integers in the floats' order, whose maximum vectorises and names its component
            keys[c] = (bits[c] ^ ((bits[c] >> 31) & 0x7FFFFFFF)) & ~low | c
        for k in range(TOP):
            highest = _TAKEN
            for c in range(len(keys)):
                highest = max(highest, keys[c])
            component = highest & low
            keys[component], top[t, 0, k], best[k] = _TAKEN, component, densities[t, component]
        peak, total = best[0], np.float32(0)
        for k in range(TOP):
            best[k] = np.exp(best[k] - peak)
            total += best[k]
        for k in range(TOP):
            top[t, 1, k] = round(best[k] / total * CERTAIN)
    return top


@njit(cache=True, nogil=True, fastmath=True)
def span_ratios(features: Array, top: Array, spans: Array, rows: Floats) -> Array:
    """Sum the frames' log-likelihood ratios over each (first, end).

    Only the means differ, so a component's density over the background's is exp(its row . [x, 1]).
    """
    sums, width = np.zeros(len(spans)), features.shape[1]
    x = np.zeros(rows.shape[1], np.float32)
    x[width] = 1
    for span in range(len(spans)):
        for t in range(spans[span, 0] - spans[0, 0], spans[span, 1] - spans[0, 0]):
            for d in range(width):
                x[d] = features[t, d] * STEP
            ratio = np.float32(0)
            for k in range(TOP):
                row, exponent = rows[top[t, 0, k]], np.float32(0)
                for d in range(len(x)):
                    exponent += row[d] * x[d]
                ratio += top[t, 1, k] * np.exp(min(max(exponent, np.float32(-40)), np.float32(40)))
            sums[span] += np.log(ratio * np.float32(1 / CERTAIN))
    return sums


@njit(cache=True, nogil=True, fastmath=True)
def accumulate(features: Array, top: Array, counts: Floats, sums: Floats) -> None:
    for t in range(len(top)):
        for k in range(TOP):
            component, posterior = top[t, 0, k], top[t, 1, k] * np.float32(1 / CERTAIN)
            counts[component] += posterior
            for d in range(features.shape[1]):
                sums[component, d] += posterior * features[t, d] * STEP


class Adapted(Scorer):
    """A speaker's model is the background's Gaussians with MAP-adapted means."""

    relevance: ClassVar[float]

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        super().__init__(bundle, name)
        weights, self._means, variances = (self.arrays[key].astype(np.float32) for key in MIXTURE)
        self._deviations, self._scale = np.sqrt(variances), np.sqrt(weights)[:, None]
        self._densities, self._top_name = density_matrix(weights, self._means, variances), f"{self.name} top"

    @abstractmethod
    def _align(self, many: Sequence[Evidence]) -> None:
        """Find the top components of every frame that has none yet."""

    def shifts(self, recordings: Sequence[Evidence]) -> Floats:
        """How far each mean moves, in deviations."""
        self._align(recordings)
        counts, sums = np.zeros(len(self._means), np.float32), np.zeros_like(self._means)
        for heard in recordings:
            if len(top := heard.tapes[self._top_name]):
                accumulate(heard.features.rows, top.rows, counts, sums)
        return (sums - counts[:, None] * self._means) / self._deviations / (counts[:, None] + self.relevance)

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        shifts, width = self.shifts(recordings), self._means.shape[1]
        rows = np.zeros((len(shifts), width + LANES - width % LANES), np.float32)
        rows[:, :width] = shifts / self._deviations
        rows[:, width] = -(shifts * (self._means / self._deviations + shifts / 2)).sum(axis=1)
        return {"rows": rows}

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        self._align(many)
        return super().summarise(many)


class Gmm(Adapted):
    kind = "gmm"
    relevance = 32.0

    def _align(self, many: Sequence[Evidence]) -> None:
        tapes = [heard.tapes[self._top_name] for heard in many]
        unseen = [tape.unseen(heard.features) for tape, heard in zip(tapes, many, strict=True)]
        x, first = np.concatenate(unseen), 0
        chunks = (x[i : i + CHUNK_FRAMES] for i in range(0, len(x) + 1, CHUNK_FRAMES))
        top = np.concatenate([top_components(powers(chunk) @ self._densities) for chunk in chunks])
        for tape, rows in zip(tapes, unseen, strict=True):
            tape.append(top[first : (first := first + len(rows))])

    def shifts(self, recordings: Sequence[Evidence]) -> Floats:
        """Less their part along the directions in which channels and pitch move the means."""
        shifts: Array = (self._scale * super().shifts(recordings)).ravel()
        channels = self.arrays["channels"].astype(np.float32)  # too large to keep between enrolments
        return (shifts - (channels @ shifts) @ channels).reshape(self._means.shape) / self._scale

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        if len(blocks := memo.unseen(heard.blocks)):
            top, first = heard.tapes[self._top_name], blocks.item(0, 0)
            if top.end < heard.features.end:
                self._align([heard])
            memo.append(span_ratios(heard.features.since(first), top.since(first), blocks, model["rows"]))
        return float(np.add.reduce(memo.rows)) / len(heard.features)
