"""From normalised scores to one calibrated log-likelihood ratio."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from speakerd.engine.scorers import kind_of
from speakerd.engine.units import Array, Arrays

SCORE_LIMIT = 20.0
NORMED_LIMIT = 3.0  # above this, the papers' scorers often show only that two calls share their words or their line
MEASURES, BOTH_WIDEBAND = 6, 3  # their number in `terms`, and the place of one


class Trials(NamedTuple):
    """Comparisons of a stream with a speaker. Each field has a row for each."""

    scores: Array  # normalised, a column for each scorer; NaN for no answer
    speech_s: Array
    enrolled_s: Array
    wideband: Array  # the chance that both stream and enrolment are
    crossed: Array  # that only one is
    alike: Array  # that they have the same kind of handset, which flatters impostors
    caution: Array


class Weights(NamedTuple):
    scorers: tuple[str, ...]
    table: Array  # for the `terms` of those


@cache
def _limits(scorers: tuple[str, ...]) -> Array:
    return np.array([NORMED_LIMIT if kind_of(name).normed else SCORE_LIMIT for name in scorers])


def terms(trials: Trials, scorers: Sequence[str]) -> Array:
    """What the ratio is a weighted sum of: each score and an offset, times each measure of the evidence.

    Every measure vanishes with the amount of speech, and so does the ratio.
    """
    soon, late = trials.speech_s / (trials.speech_s + 1), trials.speech_s / (trials.speech_s + 8)
    enrolled = trials.enrolled_s / (trials.enrolled_s + 30)
    qualities = enrolled, trials.wideband, trials.crossed, trials.alike
    measures = np.stack([soon, late, *(soon * each for each in qualities)], axis=1)
    scores = np.ones((len(measures), trials.scores.shape[1] + 1))
    scores[:, :-1] = np.where(np.isnan(trials.scores), 0, trials.scores).clip(-SCORE_LIMIT, _limits(tuple(scorers)))
    return (measures[:, :, None] * scores[:, None, :]).reshape(len(measures), -1)


def weights_for(fusion: Arrays, scorers: Sequence[str]) -> Weights:
    """A bundle's weights, for scores in this order. A scorer that it was not fitted with weighs nothing."""
    fitted = fusion["scorers"].tolist()
    table = np.pad(fusion["weights"].reshape(MEASURES, -1), ((0, 0), (0, 1)))
    columns = [fitted.index(name) if name in fitted else -1 for name in scorers]
    return Weights(tuple(scorers), table[:, [*columns, len(fitted)]].ravel())


def fuse(trials: Trials, weights: Weights) -> Array:
    """Caution shrinks the evidence for a match, and never makes evidence against one."""
    llrs = terms(trials, weights.scorers) @ weights.table
    return np.asarray(llrs / (1 + trials.caution * (llrs > 0)))
