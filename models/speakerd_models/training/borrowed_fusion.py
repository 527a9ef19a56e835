"""Fusions for when the only trials are few, short, and perhaps of one sitting.

Such trials cannot show how weights should vary with the amounts of speech, nor how high impostors reach in real calls.
Both are taken from the fusion that there is.
"""

import numpy as np

from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, thresholds_for
from speakerd.engine.fusion import BOTH_WIDEBAND, MEASURES, terms, weights_for
from speakerd.engine.scorers import ALWAYS
from speakerd.engine.units import Arrays
from speakerd_models.evaluation.calibration import SECONDS, Measured, logistic_regression, with_thresholds
from speakerd_models.evaluation.scoring import as_trials

PRIOR, RIDGE = (0.5, 0.5, 1.0), 1e-3  # for the scales of the old scorers, the new one and the offset
MOST_SHARE = 0.55  # of the new scorer, as the old ones hear more of a call, and sooner


def borrowed(old: Arrays, measured: Measured) -> Arrays:
    """For new models of the same scorers, whose scores are normalised alike. Thresholds can only rise."""
    own, here = (thresholds_for(DEFAULT_FALSE_ACCEPT, each).accept for each in (old, with_thresholds(old, measured)))
    weights = {"scorers": np.array(measured.scorers), "weights": weights_for(old, measured.scorers).table}
    return old | weights | {"peak_llrs": old["peak_llrs"] + max(0, here - own)}


def widened(old: Arrays, measured: Measured, name: str) -> Arrays:
    """With one more scorer, which takes a share of the others' weight."""
    table = weights_for(old, measured.scorers).table.reshape(MEASURES, -1)
    parts = np.zeros((len(PRIOR), *table.shape))
    parts[0, :, :-1], parts[2, :, -1] = table[:, :-1], table[:, -1]
    parts[1, :, measured.scorers.index(name)] = table[:, list(map(measured.scorers.index, ALWAYS))].sum(axis=1)
    parts[1, BOTH_WIDEBAND] = 0  # there the old scorers make way for `wideband`, but this one hears both bands
    basis, targets = parts.reshape(len(PRIOR), -1).T, np.repeat(measured.targets, len(SECONDS))
    x = terms(as_trials(measured.looks), measured.scorers) @ basis
    others, own, _ = logistic_regression(x, targets, np.array(PRIOR), RIDGE).clip(1e-6)
    share = min(own / (own + others), MOST_SHARE)
    return borrowed(old | {"scorers": np.array(measured.scorers), "weights": basis @ [1 - share, share, 1]}, measured)
