"""Error rates. A NaN score is no answer: it ranks lowest, and as a ratio it counts as 1."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit

from speakerd.engine.units import Array


class Costs(NamedTuple):
    """The defaults are those of NIST's 2005 evaluation."""

    target_prior: float = 0.01
    miss: float = 10.0
    false_accept: float = 1.0

    def _weights(self) -> tuple[float, float]:
        return self.miss * self.target_prior, self.false_accept * (1 - self.target_prior)

    def of(self, missed: Array, accepted: Array) -> Array:
        """The detection cost, over that of always giving the cheaper answer."""
        miss, accept = self._weights()
        return (miss * missed + accept * accepted) / min(miss, accept)

    @property
    def bayes_threshold(self) -> float:
        miss, accept = self._weights()
        return math.log(accept / miss)


class Cheapest(NamedTuple):
    cost: float
    threshold: float


def ranked(scores: Array) -> Array:
    return np.where(np.isnan(scores), -np.inf, scores)


def error_rates(scores: Array, targets: Array, thresholds: Array | None = None) -> tuple[Array, Array, Array]:
    """The shares missed and falsely accepted at each threshold, and the thresholds: by default all that matter."""
    scores = ranked(scores)
    thresholds = np.append(np.unique(scores[targets]), np.inf) if thresholds is None else thresholds
    missed = np.sort(scores[targets]).searchsorted(thresholds) / targets.sum()
    return missed, 1 - np.sort(scores[~targets]).searchsorted(thresholds) / (~targets).sum(), thresholds


def eer(scores: Array, targets: Array) -> float:
    """The equal error rate: the lowest that the larger of the two error rates can be."""
    return float(np.maximum(*error_rates(scores, targets)[:2]).min())


def min_dcf(scores: Array, targets: Array, costs: Costs) -> Cheapest:
    missed, accepted, thresholds = error_rates(scores, targets)
    each = costs.of(missed, accepted)
    return Cheapest(float(each.min()), float(thresholds[each.argmin()]))


def bits(llrs: Array, targets: Array) -> Array:
    return np.logaddexp(0, np.nan_to_num(np.where(targets, -llrs, llrs))) / np.log(2)


def cllr(llrs: Array, targets: Array) -> float:
    """The cost of natural-log likelihood ratios, in bits."""
    costs = bits(llrs, targets)
    return float(costs[targets].mean() + costs[~targets].mean()) / 2


def min_cllr(llrs: Array, targets: Array) -> float:
    """Cllr after the best monotonic recalibration."""
    ordered = targets[np.argsort(np.nan_to_num(llrs))]
    shares = 1 / np.where(ordered, targets.sum(), (~targets).sum())
    chances = isotonic_regression(ordered.astype(float), weights=shares).x.clip(1e-12, 1 - 1e-12)
    return cllr(logit(chances), ordered)
