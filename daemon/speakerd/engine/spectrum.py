"""Log-mel spectra.

8 kHz and 16 kHz audio share one window length and so one set of FFT bins. Telephone audio is
never resampled: its upper bands simply sit at the floor.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from speakerd.engine.units import FRAMES_PER_S, Array, Floats

WINDOW_S = 0.032
NARROW_BANDS = 40
UPPER_BANDS = 8
BANDS = NARROW_BANDS + UPPER_BANDS
NARROW_HZ, UPPER_HZ = (70, 3_750), (4_100, 7_500)
FLOOR = 1e-9  # the power of white noise at -90 dBFS


def overlap(rate: int) -> int:
    """The samples before a block that its first frame reaches back to."""
    return round(WINDOW_S * rate) - rate // FRAMES_PER_S


def band_edges(low: float, high: float, count: int) -> Array:
    return np.geomspace(700 + low, 700 + high, count + 2) - 700


def _triangles(hz: Array, low: float, high: float, count: int) -> Array:
    edges = band_edges(low, high, count)
    bank = np.stack([np.interp(hz, edges[i : i + 3], [0, 1, 0]) for i in range(count)], axis=1)
    return bank / bank.sum(axis=0)


@cache
def _analysis(rate: int) -> tuple[Floats, Floats]:
    size = round(WINDOW_S * rate)
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    hz = np.arange(0, 8_001, 1 / WINDOW_S)
    bank = np.hstack([_triangles(hz, *NARROW_HZ, NARROW_BANDS), _triangles(hz, *UPPER_HZ, UPPER_BANDS)])
    bank = bank[: size // 2 + 1] * 8_000 / rate / np.sum(window**2)
    # Each row twice: once for the squared real part of a bin, once for the imaginary.
    return window.astype(np.float32), np.repeat(bank, 2, axis=0).astype(np.float32)


def log_mel(samples: Floats, rate: int) -> Floats:
    """Turn [..., overlap + n * hop] samples into [..., n, BANDS] natural-log powers."""
    window, bank = _analysis(rate)
    frames = sliding_window_view(samples, len(window), axis=-1)[..., :: rate // FRAMES_PER_S, :]
    parts = fft.rfft(frames * window).view(np.float32).reshape(-1, len(bank))
    power = np.square(parts, out=parts) @ bank
    return np.log(power + np.float32(FLOOR)).reshape(*frames.shape[:-1], BANDS)
