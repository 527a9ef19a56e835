"""Fused scores and decisions for speakers whom the fusion has not seen."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, thresholds_for
from speakerd.engine.units import Array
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


def cross_validate(measured: Measured, model_speakers: Array, test_speakers: Array) -> Validated:
    result = Validated(np.empty(measured.looks.shape), np.empty(measured.calls.shape, bool))
    for fitted, judged in folds(model_speakers, test_speakers):
        fusion, own = fit_fusion(measured.where(fitted)), measured.where(judged)
        result.llrs[judged] = llrs(own.looks, fusion["weights"])
        threshold = thresholds_for(DEFAULT_FALSE_ACCEPT, fusion).accept
        result.accepted[judged[measured.followed]] = peaks(own.calls, fusion["weights"]) >= threshold
    return result
