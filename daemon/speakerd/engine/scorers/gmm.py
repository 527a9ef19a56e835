"""The Gaussian mixture scorer: MAP-adapted means against a background model, on each frame's top components."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numba import njit

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import FEATURES, STEPS_PER_DEVIATION, restore
from speakerd.engine.evidence import Evidence, Tape
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.units import Array, Arrays, Floats

TOP = 5
RELEVANCE = 32.0
CERTAIN = 65_535  # posteriors are kept as uint16
ROW = 40  # FEATURES slopes, an offset and padding to a whole number of SIMD registers
CHUNK_FRAMES = 256  # whose densities stay in cache


def density_matrix(weights: Array, means: Array, variances: Array) -> Floats:
    """The matrix that takes `powers(x)` to each component's weighted log density."""
    offset = np.log(weights) - 0.5 * (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
    return np.vstack([(means / variances).T, -0.5 / variances.T, offset]).astype(np.float32, order="C")


def powers(x: Floats) -> Floats:
    return np.concatenate([x, x * x, np.ones((len(x), 1), np.float32)], axis=1)


@njit(cache=True, nogil=True)
def top_components(densities: Floats) -> Array:
    """For each frame, [2, TOP]: its likeliest components, and their posteriors among themselves."""
    top = np.zeros((len(densities), 2, TOP), np.uint16)
    best = np.empty(TOP, np.float32)
    for t in range(len(densities)):
        best[:] = -np.inf
        row, worst = densities[t], best[0]
        for component in range(len(row)):
            if row[component] > worst:
                place = TOP - 1
                while place and row[component] > best[place - 1]:
                    best[place], top[t, 0, place] = best[place - 1], top[t, 0, place - 1]
                    place -= 1
                best[place], top[t, 0, place] = row[component], component
                worst = best[TOP - 1]
        peak, total = best[0], np.float32(0)
        for k in range(TOP):
            best[k] = np.exp(best[k] - peak)
            total += best[k]
        for k in range(TOP):
            top[t, 1, k] = round(best[k] / total * CERTAIN)
    return top


@njit(cache=True, nogil=True, fastmath=True)
def block_ratios(features: Array, top: Array, blocks: Array, rows: Floats) -> Array:
    """Sum the frames' log-likelihood ratios by block.

    Only the means differ, so a component's density over the background's is exp(its row . [x, 1]).
    """
    sums = np.zeros(len(blocks))
    x = np.zeros(ROW, np.float32)
    x[FEATURES] = 1
    for block in range(len(blocks)):
        for t in range(blocks[block, 0] - blocks[0, 0], blocks[block, 1] - blocks[0, 0]):
            for d in range(FEATURES):
                x[d] = features[t, d] * np.float32(1 / STEPS_PER_DEVIATION)
            ratio = np.float32(0)
            for k in range(TOP):
                row, exponent = rows[top[t, 0, k]], np.float32(0)
                for d in range(ROW):
                    exponent += row[d] * x[d]
                ratio += top[t, 1, k] * np.exp(min(max(exponent, np.float32(-40)), np.float32(40)))
            sums[block] += np.log(ratio * np.float32(1 / CERTAIN))
    return sums


@njit(cache=True, nogil=True, fastmath=True)
def accumulate(features: Array, top: Array, counts: Floats, sums: Floats) -> None:
    for t in range(len(features)):
        for k in range(TOP):
            component, posterior = top[t, 0, k], top[t, 1, k] * np.float32(1 / CERTAIN)
            counts[component] += posterior
            for d in range(FEATURES):
                sums[component, d] += posterior * features[t, d] * np.float32(1 / STEPS_PER_DEVIATION)


class Gmm(Scorer):
    name = "gmm"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._means, self._deviations = self.arrays["means"], np.sqrt(self.arrays["variances"])
        self._densities = density_matrix(self.arrays["weights"], self._means, self.arrays["variances"])

    def _align(self, many: Sequence[Evidence]) -> None:
        """Find the top components of every frame that has none yet."""
        unseen = [heard.tapes["gmm top"].unseen(heard.features) for heard in many]
        x = np.concatenate(unseen)
        chunks = (x[i : i + CHUNK_FRAMES] for i in range(0, len(x) + 1, CHUNK_FRAMES))
        top = np.concatenate([top_components(powers(restore(chunk)) @ self._densities) for chunk in chunks])
        for heard, rows in zip(many, unseen, strict=True):
            heard.tapes["gmm top"].append(top[: len(rows)])
            top = top[len(rows) :]

    def _statistics(self, recordings: Sequence[Evidence]) -> tuple[Array, Array]:
        """Each component's count of frames, and their summed distance from its mean in deviations."""
        self._align(recordings)
        counts, sums = np.zeros(len(self._means), np.float32), np.zeros_like(self._means)
        for heard in recordings:
            accumulate(heard.features.rows, heard.tapes["gmm top"].rows, counts, sums)
        return counts, (sums - counts[:, None] * self._means) / self._deviations

    def shifts(self, recordings: Sequence[Evidence]) -> Floats:
        """MAP adaptation, less its part along the directions in which channels move the means."""
        counts, sums = self._statistics(recordings)
        scale = np.sqrt(self.arrays["weights"])[:, None]
        shifts, channels = (scale * sums / (counts[:, None] + RELEVANCE)).ravel(), self._channels
        return (shifts - (channels @ shifts) @ channels).reshape(sums.shape) / scale

    @cached_property
    def _channels(self) -> Floats:
        return self.arrays["channels"].astype(np.float32)

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        shifts, rows = self.shifts(recordings), np.zeros((len(self._means), ROW), np.float32)
        rows[:, :FEATURES] = shifts / self._deviations
        rows[:, FEATURES] = -(shifts * (self._means / self._deviations + shifts / 2)).sum(axis=1)
        return {"rows": rows}

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        self._align(many)
        return np.zeros((len(many), 0), np.float32)

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        if len(blocks := memo.unseen(heard.blocks)):
            top, first = heard.tapes["gmm top"], int(blocks[0, 0])
            if top.end < heard.features.end:
                self._align([heard])
            memo.append(block_ratios(heard.features.since(first), top.since(first), blocks, model["rows"]))
        return float(np.add.reduce(memo.rows)) / len(heard.features)
