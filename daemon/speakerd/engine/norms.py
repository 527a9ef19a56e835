"""ZNORM and HNORM: a score in deviations from what impostors score against the same speaker."""

from typing import Literal

import numpy as np

from speakerd.engine.units import HANDSETS, Array, Floats

Norm = Literal["hnorm", "znorm"]
_ANY_HANDSET = len(HANDSETS)
PRIOR_IMPOSTORS = 10  # a handset's figures lean on those of all handsets as if by this many impostors


def fit_norms(scores: Floats, handsets: Floats) -> Floats:
    """From impostors' [impostors, scorers] scores and handset posteriors to [handsets + 1, 2, scorers].

    The middle axis is mean and deviation. The last row, over all handsets, is ZNORM's.
    """
    answered = np.isfinite(scores)
    scores, weights = np.where(answered, scores, 0), np.vstack([handsets.T, np.ones(len(scores))])
    weights += PRIOR_IMPOSTORS / len(scores)
    counts = weights @ answered + 1e-9
    mean = weights @ scores / counts
    deviation = np.sqrt(np.maximum(weights @ scores**2 / counts - mean**2, 1e-8))
    return np.stack([mean, deviation], axis=1).astype(np.float32)


def identity_norms(scorers: int) -> Floats:
    return np.tile(np.array([[0], [1]], np.float32), (len(HANDSETS) + 1, 1, scorers))


def normalise(scores: Floats, norms: Floats, handsets: Floats, norm: Norm) -> Array:
    """Each row is one trial. HNORM weighs each handset's figures by the detector's posterior."""
    chosen = norms[:, _ANY_HANDSET] if norm == "znorm" else np.einsum("th,thks->tks", handsets, norms[:, :_ANY_HANDSET])
    return (scores - chosen[:, 0]) / chosen[:, 1]
