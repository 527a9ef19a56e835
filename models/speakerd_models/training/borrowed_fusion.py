"""Fusions for when the only trials are few, short, and perhaps of one sitting.

Such trials cannot show how weights should vary with the amounts of speech, nor how high impostors reach in real calls.
Both are taken from the fusion that there is.
"""

import numpy as np

from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, thresholds_for
from speakerd.engine.fusion import MEASURES, terms, weights_for
from speakerd.engine.scorers import ALWAYS
from speakerd.engine.units import Arrays
from speakerd_models.evaluation.calibration import SECONDS, Measured, logistic_regression, with_thresholds
from speakerd_models.evaluation.scoring import as_trials

PRIOR, RIDGE = (0.5, 0.5, 1.0), 1e-3  # for the scales of the old scorers, the new one and the offset


def _ease(old: Arrays, measured: Measured) -> float:
    """By how much these impostors fall short of those that the old thresholds were measured on."""
    own, here = (thresholds_for(DEFAULT_FALSE_ACCEPT, each).accept for each in (old, with_thresholds(old, measured)))
    return own - here


def borrowed(old: Arrays, measured: Measured) -> Arrays:
    """For new models of the same scorers, whose scores are normalised alike. Thresholds can only rise."""
    peaks = old["peak_llrs"] + max(0, -_ease(old, measured))
    weights = {"scorers": np.array(measured.scorers), "weights": weights_for(old, measured.scorers)}
    return weights | {"false_accept_rates": old["false_accept_rates"], "peak_llrs": peaks}


def widened(old: Arrays, measured: Measured, name: str) -> Arrays:
    """With one more scorer."""
    table = weights_for(old, measured.scorers).reshape(MEASURES, -1)
    parts = np.zeros((len(PRIOR), *table.shape))
    parts[0, :, :-1], parts[2, :, -1] = table[:, :-1], table[:, -1]
    parts[1, :, measured.scorers.index(name)] = table[:, list(map(measured.scorers.index, ALWAYS))].sum(axis=1)
    basis, targets = parts.reshape(len(PRIOR), -1).T, np.repeat(measured.targets, len(SECONDS))
    weights = basis @ logistic_regression(terms(as_trials(measured.looks)) @ basis, targets, np.array(PRIOR), RIDGE)
    ease = max(0, _ease(old, measured))
    weights[len(measured.scorers)] -= ease
    fusion = with_thresholds({"scorers": np.array(measured.scorers), "weights": weights}, measured)
    return fusion | {"peak_llrs": fusion["peak_llrs"] + ease}
