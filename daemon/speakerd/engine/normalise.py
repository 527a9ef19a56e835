"""Causal channel normalisation, and the normalised views that the networks take."""

import numpy as np
from numba import njit

from speakerd.engine.spectrum import NARROW_BANDS, UPPER_BANDS
from speakerd.engine.units import FRAMES_PER_S, Array, Floats

SPEECH_MEMORY_FRAMES = 30 * FRAMES_PER_S
SOUND_MEMORY_FRAMES = 3 * FRAMES_PER_S
TYPICAL_LOG_POWER = np.float32(-9)
COARSE_BANDS = 8  # of the upper band, which is all that telling handsets apart needs
ACOUSTIC_INPUTS = 2 * NARROW_BANDS + COARSE_BANDS
_PARTS = UPPER_BANDS // COARSE_BANDS
_SCALE, _WIDEST = np.float32(1 / 3), np.float32(10)


def running_mean(sums: Floats, frames: Floats, weights: Floats, decay: Array | float) -> Floats:
    """Fold [streams, frames, n] into `sums`, [streams, n + 1], and return the means, [streams, 1, n]."""
    sums *= decay
    sums[:, :-1] += (weights[:, None, :] @ frames)[:, 0]
    sums[:, -1] += weights.sum(axis=1)
    return (sums[:, :-1] / (sums[:, -1:] + np.float32(1e-12)))[:, None, :]


def speech_mean(sums: Floats, frames: Floats, speech: Array) -> Floats:
    """The mean of recent speech. Pauses and hold music neither enter it nor wear it down."""
    weights = speech.astype(np.float32)
    return running_mean(sums, frames, weights, np.exp(-weights.sum(axis=1, keepdims=True) / SPEECH_MEMORY_FRAMES))


def acoustic_view(sums: Floats, mel: Floats) -> Floats:
    """The acoustic network's input: the narrow bands less their recent mean, then as they are, then the upper band.

    Nothing is known about speech yet, so the mean weighs each frame by its amplitude.
    """
    narrow = mel[..., :NARROW_BANDS]
    amplitude = np.exp(np.einsum("stb->st", narrow) / (2 * NARROW_BANDS))
    mean = running_mean(sums, narrow, amplitude, np.exp(-mel.shape[1] / SOUND_MEMORY_FRAMES))
    return _side_by_side(np.ascontiguousarray(mel), mean)


@njit(cache=True, nogil=True)
def _side_by_side(mel: Floats, mean: Floats) -> Floats:
    view = np.empty((len(mel), mel.shape[1], ACOUSTIC_INPUTS), np.float32)
    for row in range(len(mel)):
        for t in range(mel.shape[1]):
            for band in range(NARROW_BANDS):
                view[row, t, band] = (mel[row, t, band] - mean[row, 0, band]) * _SCALE
            for band in range(NARROW_BANDS):
                view[row, t, NARROW_BANDS + band] = (mel[row, t, band] - TYPICAL_LOG_POWER) * _SCALE
            for band in range(COARSE_BANDS):
                total = np.float32(0)
                for part in range(_PARTS):
                    total += mel[row, t, NARROW_BANDS + _PARTS * band + part]
                view[row, t, 2 * NARROW_BANDS + band] = (total / np.float32(_PARTS) - TYPICAL_LOG_POWER) * _SCALE
    return view


@njit(cache=True, nogil=True)
def voice_view(mel: Floats, mean: Floats, first: int, end: int) -> Floats:
    """An embedding network's input, from these bands. The mean says more about a microphone than a voice."""
    view = np.empty((len(mel), mel.shape[1], end - first), np.float32)
    for row in range(len(mel)):
        for t in range(mel.shape[1]):
            frame, usual = mel[row, t, first:end], mean[row, 0, first:end]
            for band in range(end - first):
                view[row, t, band] = min(max(frame[band] - usual[band], -_WIDEST), _WIDEST) * _SCALE
    return view
