"""Fused scores and decisions for speakers whom the fusion has not seen."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, thresholds_for
from speakerd.engine.fusion import weights_for
from speakerd.engine.units import Array, Arrays
from speakerd_models.evaluation.calibration import Measured, fit_fusion, llrs, peaks

FOLDS = 5


class Validated(NamedTuple):
    llrs: Array  # [trials, SECONDS]
    accepted: Array  # [followed trials, CALL_SECONDS]: whether the call has been accepted by then


def folds(first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
    """From each trial's two speakers, yield (fitted, judged) masks that share none. Each trial is judged once."""
    pairs = np.unique(np.concatenate([first, second]), return_inverse=True)[1].reshape(2, -1) % FOLDS
    for low, high in combinations_with_replacement(range(FOLDS), 2):
        judged = (pairs.min(axis=0) == low) & (pairs.max(axis=0) == high)
        if judged.any():
            yield ~(np.isin(pairs[0], (low, high)) | np.isin(pairs[1], (low, high))), judged


def judge(measured: Measured, fusion: Arrays) -> Validated:
    weights, threshold = weights_for(fusion, measured.scorers), thresholds_for(DEFAULT_FALSE_ACCEPT, fusion).accept
    return Validated(llrs(measured.looks, weights), peaks(measured.calls, weights) >= threshold)


def cross_validate(
    measured: Measured, speakers: Array, fit: Callable[[Measured], Arrays] = fit_fusion, among: Array | bool = True
) -> Validated:
    """`speakers` is [2, trials]: the model's and the test's. Only trials `among` these are fitted to."""
    result = Validated(np.empty(measured.looks.shape), np.empty(measured.calls.shape, bool))
    for fitted, judged in folds(*speakers):
        own = judge(measured.where(judged), fit(measured.where(fitted & among)))
        result.llrs[judged], result.accepted[judged[measured.followed]] = own
    return result
