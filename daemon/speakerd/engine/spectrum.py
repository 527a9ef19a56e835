"""Log-mel spectra.

8 kHz and 16 kHz audio share one window length and so one set of FFT bins. Telephone audio is
never resampled: its upper bands simply sit at the floor.

A frame's result must not depend on its batch by even one bit, as the networks round it to bytes. So the filter bank is
no matrix product, whose order of addition changes with its size.
"""

from functools import cache

import numpy as np
from numba import njit
from scipy import fft

from speakerd.engine.units import FRAMES_PER_S, WINDOW_S, Array, Floats

NARROW_BANDS = 40
UPPER_BANDS = 24
BANDS = NARROW_BANDS + UPPER_BANDS
NARROW_HZ, UPPER_HZ = (70, 3_750), (4_100, 7_500)
FLOOR = 1e-9  # the power of white noise at -90 dBFS
_LANES = 32


def band_edges(low: float, high: float, count: int) -> Array:
    return np.geomspace(700 + low, 700 + high, count + 2) - 700


def _triangles(hz: Array, low: float, high: float, count: int) -> Array:
    edges = band_edges(low, high, count)
    bank = np.stack([np.interp(hz, edges[i : i + 3], [0, 1, 0]) for i in range(count)], axis=1)
    return bank / bank.sum(axis=0)


@cache
def _analysis(rate: int) -> tuple[Floats, Floats, Array]:
    """The window, each band's weights, and the first and end bin that it has any for."""
    size = round(WINDOW_S * rate)
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    hz = np.arange(0, 8_001, 1 / WINDOW_S)
    bank = np.hstack([_triangles(hz, *NARROW_HZ, NARROW_BANDS), _triangles(hz, *UPPER_HZ, UPPER_BANDS)])
    bank = (bank[: size // 2 + 1] * 8_000 / rate / np.sum(window**2)).T
    firsts = (bank > 0).argmax(axis=1)
    spans = np.column_stack([firsts, firsts + (bank > 0).sum(axis=1)])
    return window.astype(np.float32), bank.astype(np.float32, order="C"), spans.astype(np.uint32)


@njit(cache=True, nogil=True)
def _windowed(samples: Floats, window: Floats, hop: int) -> Floats:
    frames = np.empty((len(samples), (samples.shape[1] - len(window)) // hop + 1, len(window)), np.float32)
    for row in range(len(frames)):
        for t in range(frames.shape[1]):
            part, frame = samples[row, t * hop :], frames[row, t]
            for n in range(len(window)):
                frame[n] = part[n] * window[n]
    return frames


@njit(cache=True, nogil=True)
def _band_powers(spectra: Array, bank: Floats, spans: Array) -> Floats:
    """Works across _LANES frames at once, which vectorises."""
    powers = np.empty((len(spectra), BANDS), np.float32)
    bins, sums = np.zeros((spectra.shape[1], _LANES), np.float32), np.empty(_LANES, np.float32)
    for first in range(0, len(spectra), _LANES):
        count = min(_LANES, len(spectra) - first)
        for t in range(count):
            spectrum = spectra[first + t]
            for k in range(len(bins)):
                bins[k, t] = spectrum[k].real ** 2 + spectrum[k].imag ** 2
        for band in range(BANDS):
            sums[:] = FLOOR
            for k in range(spans[band, 0], spans[band, 1]):
                weight = bank[band, k]
                for t in range(len(sums)):
                    sums[t] += weight * bins[k, t]
            for t in range(count):
                powers[first + t, band] = sums[t]
    return powers


def log_mel(samples: Floats, rate: int) -> Floats:
    """Turn [..., overlap + n * hop] samples into [..., n, BANDS] natural-log powers."""
    window, bank, spans = _analysis(rate)
    rows = np.ascontiguousarray(samples, np.float32).reshape(-1, samples.shape[-1])
    frames = _windowed(rows, window, rate // FRAMES_PER_S)
    powers = _band_powers(fft.rfft(frames.reshape(-1, len(window))), bank, spans)
    return np.log(powers, out=powers).reshape(*samples.shape[:-1], -1, BANDS)
