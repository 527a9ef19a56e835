"""Error rates. A NaN score is no answer: it ranks lowest, and as a ratio it counts as 1."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit

from speakerd.engine.units import Array


def eer(scores: Array, targets: Array) -> float:
    """The equal error rate: the lowest that the larger of the two error rates can be."""
    scores = np.where(np.isnan(scores), -np.inf, scores)
    thresholds = np.append(np.unique(scores[targets]), np.inf)
    missed = np.sort(scores[targets]).searchsorted(thresholds) / targets.sum()
    accepted = 1 - np.sort(scores[~targets]).searchsorted(thresholds) / (~targets).sum()
    return float(np.maximum(missed, accepted).min())


def cllr(llrs: Array, targets: Array) -> float:
    """The cost of natural-log likelihood ratios, in bits."""
    costs = np.logaddexp(0, np.nan_to_num(np.where(targets, -llrs, llrs))) / np.log(2)
    return float(costs[targets].mean() + costs[~targets].mean()) / 2


def min_cllr(llrs: Array, targets: Array) -> float:
    """Cllr after the best monotonic recalibration."""
    ranked = targets[np.argsort(np.nan_to_num(llrs))]
    shares = 1 / np.where(ranked, targets.sum(), (~targets).sum())
    chances = isotonic_regression(ranked.astype(float), weights=shares).x.clip(1e-12, 1 - 1e-12)
    return cllr(logit(chances), ranked)
