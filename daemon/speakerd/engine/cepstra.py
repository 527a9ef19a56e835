"""The 38 features of the GMM and SNP scorers: 19 cepstra and their first differences."""

import numpy as np

from speakerd.engine.spectrum import NARROW_BANDS
from speakerd.engine.units import Array, Floats

CEPSTRA = 19
FEATURES = 2 * CEPSTRA
CONTEXT_FRAMES = 2
USED_BANDS = slice(2, NARROW_BANDS - 1)
STEPS_PER_DEVIATION = 24  # features are kept as int8, which reaches 5.3 standard deviations


def _cosine_transform() -> Floats:
    count = len(range(NARROW_BANDS)[USED_BANDS])
    matrix = np.zeros((NARROW_BANDS, CEPSTRA), np.float32)
    matrix[USED_BANDS] = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(1, CEPSTRA + 1)) / count)
    return matrix


_TRANSFORM = _cosine_transform()


def cepstra_and_deltas(mel: Floats) -> Floats:
    """[streams, frames, bands] to [streams, frames - 2 * CONTEXT_FRAMES, FEATURES]."""
    c = mel @ _TRANSFORM
    deltas = c[:, 3:-1] - c[:, 1:-3] + 2 * (c[:, 4:] - c[:, :-4])
    return np.concatenate([c[:, 2:-2], deltas], axis=2)


def quantise(features: Floats, deviations: Floats) -> Array:
    return np.clip(np.rint(features * (STEPS_PER_DEVIATION / deviations)), -127, 127).astype(np.int8)


def restore(quantised: Array) -> Floats:
    return np.multiply(quantised, 1 / STEPS_PER_DEVIATION, dtype=np.float32)
