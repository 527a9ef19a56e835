"""Finds the one talker in a recording with several channels. Channels are never mixed."""

import numpy as np

from speakerd.engine.units import Floats
from speakerd.errors import InputError

FRAME_S = 0.05
UNUSED_DB = 45  # below the loudest channel
STEADY_DB = 6  # a channel whose level varies less than this holds only hiss or hum
SAME_SOUND_CORRELATION = 0.85


def one_talker(channels: Floats, rate: int) -> Floats:
    """The loudest of [channels, samples], provided that the others are silent or rise and fall with it."""
    size = round(FRAME_S * rate)
    count = channels.shape[1] // size
    if len(channels) == 1 or count < 2:
        return np.ascontiguousarray(channels[0])
    amplitudes = np.array([channel[: count * size].reshape(count, size).std(axis=1) for channel in channels]) + 1e-7
    low, high = 20 * np.log10(np.percentile(amplitudes, [5, 99.5], axis=1))
    used = np.flatnonzero((high - low > STEADY_DB) & (high > high.max() - UNUSED_DB))
    loudest = used[high[used].argmax()] if len(used) else 0
    if len(used) > 1 and np.corrcoef(amplitudes[used]).min() < SAME_SOUND_CORRELATION:
        choices = " or ".join(f"--channel {index + 1}" for index in used)
        raise InputError(f"its channels hold different sound, as the two sides of a call do; choose with {choices}")
    return np.ascontiguousarray(channels[loudest])
