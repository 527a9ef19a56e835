"""Confidence intervals by resampling speakers. Trials that share a speaker are not independent, but speakers are."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from speakerd.engine.units import Array
from speakerd_models.evaluation.metrics import Costs, bits, ranked

RESAMPLES = 400
LEVELS = 300  # of threshold, among the targets' scores


class Estimate(NamedTuple):
    value: float
    low: float  # the bounds of the middle 95% of the resamples
    high: float

    @classmethod
    def of(cls, value: float, resampled: Array) -> Estimate:
        usable = resampled[np.isfinite(resampled)]
        return cls(value, *(np.percentile(usable, [2.5, 97.5]).tolist() if len(usable) else (np.nan, np.nan)))


class Resampler:
    """Draws the speakers with replacement. A trial counts once for each pair of draws of its two speakers."""

    def __init__(self, speakers: Array, targets: Array) -> None:
        """`speakers` is [2, trials] numbers: the model's and the test's."""
        present, numbers = np.unique(speakers, return_inverse=True)
        count, (first, second) = len(present), numbers.reshape(2, -1)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).T.astype(np.float32)
        self.targets, self._sides = targets, []
        for side in (targets, ~targets):
            pairs, index = np.unique(first[side] * count + second[side], return_inverse=True)
            own, other = np.divmod(pairs, count)
            weights = draws[own]
            weights[own != other] *= draws[other[own != other]]
            total = np.bincount(index).astype(np.float32) @ weights
            self._sides.append((side, index, weights, np.where(total > 0, total, np.nan)))

    def _shares(self, bins: Array, count: int, values: Array) -> list[Array]:
        """For targets and then impostors, [bins, RESAMPLES]: each bin's part in the mean of `values`."""
        return [
            sparse.csr_array((values[side].astype(np.float32), (bins[side], index)), (count, len(weights)))
            @ weights
            / total
            for side, index, weights, total in self._sides
        ]

    def rates(self, scores: Array, thresholds: Array | None = None) -> tuple[Array, Array]:
        """[thresholds, RESAMPLES] shares missed and falsely accepted."""
        scores = ranked(scores)
        if thresholds is None:
            own = np.unique(scores[self.targets])
            thresholds = np.append(own[:: -(-len(own) // LEVELS)], np.inf)
        shares = self._shares(thresholds.searchsorted(scores, "right"), len(thresholds) + 1, np.ones(len(scores)))
        missed, rejected = (np.cumsum(each, axis=0)[:-1] for each in shares)
        return missed, 1 - rejected

    def eers(self, scores: Array) -> Array:
        return np.maximum(*self.rates(scores)).min(axis=0)

    def dcfs(self, scores: Array, costs: Costs, threshold: float | None = None) -> Array:
        """At the threshold, or else at each resample's best."""
        return costs.of(*self.rates(scores, None if threshold is None else np.array([threshold]))).min(axis=0)

    def cllrs(self, llrs: Array) -> Array:
        own, others = self._shares(np.zeros(len(llrs), int), 1, bits(llrs, self.targets))
        return (own + others)[0] / 2
