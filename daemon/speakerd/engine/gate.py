"""Decides which frames are speech.

A frame counts only near a block that the network is sure of, so the stray frames that music and
noise produce never add up.
"""

import numpy as np

from speakerd.engine.units import Array, Floats

SURE_LOGIT = 4.5
SURE_FRAMES = 10
OPEN_BLOCKS = 6


def gate(logits: Floats, open_for: Floats) -> Array:
    """Return the speech mask of [streams, frames]. `open_for` counts down each stream's blocks in place."""
    sure = (logits > SURE_LOGIT).sum(axis=1) >= SURE_FRAMES
    open_for[:] = np.where(sure, OPEN_BLOCKS, np.maximum(open_for - 1, 0))
    return (logits > 0) & (open_for > 0)[:, None]
