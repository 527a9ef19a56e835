"""The features of the GMM and SNP scorers. Each is a weighted sum of five frames of log-mels."""

from functools import cache

import numpy as np
from numba import njit

from speakerd.engine.spectrum import NARROW_BANDS
from speakerd.engine.units import Array, Floats

FEATURES = 38  # 19 cepstra and their first differences
RECOGNITION_FEATURES = 44  # 12 each of cepstra, first and second differences, and 8 spectral bands
CONTEXT_FRAMES = 2
USED_BANDS = slice(2, NARROW_BANDS - 1)
STEPS_PER_DEVIATION = 24  # features are kept as int8, which reaches 5.3 standard deviations
STEP, _MOST = np.float32(1 / STEPS_PER_DEVIATION), np.float32(127)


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
    return _with_differences(mel @ _transform(cepstra, spectral), cepstra, count)


@njit(cache=True, nogil=True)
def _with_differences(static: Floats, cepstra: int, count: int) -> Floats:
    width, two = static.shape[2], np.float32(2)
    features = np.empty((len(static), static.shape[1] - 2 * CONTEXT_FRAMES, count), np.float32)
    for row in range(len(static)):
        for t in range(features.shape[1]):
            c, firsts, seconds = static[row, t:], features[row, t, width:], features[row, t, width + cepstra :]
            for d in range(width):
                features[row, t, d] = c[2, d]
            for d in range(cepstra):
                firsts[d] = c[3, d] - c[1, d] + two * (c[4, d] - c[0, d])
            for d in range(len(seconds)):
                seconds[d] = two * (c[4, d] + c[0, d] - c[2, d]) - c[3, d] - c[1, d]
    return features


@njit(cache=True, nogil=True)
def quantise(features: Floats, deviations: Floats) -> Array:
    quantised, scales = np.empty(features.shape, np.int8), np.float32(STEPS_PER_DEVIATION) / deviations
    for t in range(len(features)):
        for d in range(len(scales)):
            quantised[t, d] = np.int32(min(max(np.rint(features[t, d] * scales[d]), -_MOST), _MOST))
    return quantised


@njit(cache=True, nogil=True)
def restore(quantised: Array) -> Floats:
    features = np.empty(quantised.shape, np.float32)
    values, steps = features.reshape(-1), quantised.reshape(-1)
    for n in range(len(values)):
        values[n] = np.float32(steps[n]) * STEP
    return features
