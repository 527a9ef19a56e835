"""The features of the GMM and SNP scorers. Each is a weighted sum of five frames of log-mels."""

from functools import cache

import numpy as np

from speakerd.engine.spectrum import NARROW_BANDS
from speakerd.engine.units import Array, Floats

FEATURES = 38  # 19 cepstra and their first differences
RECOGNITION_FEATURES = 44  # 12 each of cepstra, first and second differences, and 8 spectral bands
CONTEXT_FRAMES = 2
USED_BANDS = slice(2, NARROW_BANDS - 1)
STEPS_PER_DEVIATION = 24  # features are kept as int8, which reaches 5.3 standard deviations
_STEP = np.array(1 / STEPS_PER_DEVIATION, np.float32)


@cache
def _transform(cepstra: int, spectral: int) -> Floats:
    count = len(range(NARROW_BANDS)[USED_BANDS])
    places, matrix = np.arange(count)[:, None], np.zeros((NARROW_BANDS, cepstra + spectral), np.float32)
    matrix[USED_BANDS, :cepstra] = np.cos(np.pi * (places + 0.5) * np.arange(1, cepstra + 1) / count)
    matrix[USED_BANDS, cepstra:] = places * spectral // count == np.arange(spectral)
    return matrix


def features_of(mel: Floats, count: int) -> Floats:
    """[streams, frames, NARROW_BANDS] to [streams, frames - 2 * CONTEXT_FRAMES, count]."""
    cepstra, spectral = (19, 0) if count == FEATURES else (12, 8)
    static = mel @ _transform(cepstra, spectral)
    c = static[..., :cepstra]
    parts = [static[:, 2:-2], c[:, 3:-1] - c[:, 1:-3] + 2 * (c[:, 4:] - c[:, :-4])]
    if count == RECOGNITION_FEATURES:
        parts.append(2 * (c[:, 4:] + c[:, :-4] - c[:, 2:-2]) - c[:, 3:-1] - c[:, 1:-3])
    return np.concatenate(parts, axis=2)


def quantise(features: Floats, deviations: Floats) -> Array:
    return np.clip(np.rint(features * (STEPS_PER_DEVIATION / deviations)), -127, 127).astype(np.int8)


def restore(quantised: Array) -> Floats:
    return quantised.astype(np.float32) * _STEP
