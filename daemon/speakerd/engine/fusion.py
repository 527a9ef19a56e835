"""From normalised scores to one calibrated log-likelihood ratio."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speakerd.engine.units import Array, Arrays

SCORE_LIMIT = 20.0
MEASURES = 6


class Trials(NamedTuple):
    """Comparisons of a stream with a speaker. Each field has a row for each."""

    scores: Array  # normalised, a column for each scorer; NaN for no answer
    speech_s: Array
    enrolled_s: Array
    wideband: Array  # the chance that both stream and enrolment are
    crossed: Array  # that only one is
    alike: Array  # that they have the same kind of handset, which flatters impostors


def terms(trials: Trials) -> Array:
    """What the ratio is a weighted sum of: each score and an offset, times each measure of the evidence.

    Every measure vanishes with the amount of speech, and so does the ratio.
    """
    soon, late = trials.speech_s / (trials.speech_s + 1), trials.speech_s / (trials.speech_s + 8)
    enrolled = trials.enrolled_s / (trials.enrolled_s + 30)
    qualities = enrolled, trials.wideband, trials.crossed, trials.alike
    measures = np.stack([soon, late, *(soon * each for each in qualities)], axis=1)
    scores = np.ones((len(measures), trials.scores.shape[1] + 1))
    scores[:, :-1] = np.where(np.isnan(trials.scores), 0, trials.scores).clip(-SCORE_LIMIT, SCORE_LIMIT)
    return (measures[:, :, None] * scores[:, None, :]).reshape(len(measures), -1)


def weights_for(fusion: Arrays, scorers: Sequence[str]) -> Array:
    """A bundle's weights, for scores in this order. A scorer that it was not fitted with weighs nothing."""
    fitted = fusion["scorers"].tolist()
    table = np.pad(fusion["weights"].reshape(MEASURES, -1), ((0, 0), (0, 1)))
    return table[:, [*(fitted.index(name) if name in fitted else -1 for name in scorers), len(fitted)]].ravel()


def fuse(trials: Trials, weights: Array) -> Array:
    return terms(trials) @ weights
