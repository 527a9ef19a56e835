"""Moves the pitch of log-mel spectra and leaves their formants.

A speaker's pitch differs from day to day, but most training speakers were recorded once. Without this, the back ends
take pitch for identity, most of all in high voices, whose harmonics the mel bands resolve.
"""

from functools import cache

import numpy as np
from scipy.fft import dct, idct
from scipy.interpolate import CubicSpline

from speakerd.engine.spectrum import NARROW_BANDS, NARROW_HZ, band_edges
from speakerd.engine.units import Array, Floats

ENVELOPE_S = (0.0024, 0.0034)  # the quefrencies between which the envelope gives way to the harmonics
RESOLVED_HZ = (1_200, 1_800)  # and the frequencies between which the bands stop resolving them
_CENTRES = band_edges(*NARROW_HZ, NARROW_BANDS)[1:-1]


def _read_at(hz: Array) -> Array:
    return CubicSpline(_CENTRES, np.eye(NARROW_BANDS), bc_type="natural")(hz.clip(_CENTRES[0], _CENTRES[-1]))


@cache
def _matrix(factor: float) -> Floats:
    hz, same = np.linspace(_CENTRES[0], _CENTRES[-1], 256), np.eye(NARROW_BANDS)
    lifter = np.interp(np.arange(len(hz)) / (2 * np.ptp(hz)), ENVELOPE_S, [1, 0])[:, None]
    harmonics = same - CubicSpline(hz, idct(dct(_read_at(hz), axis=0) * lifter, axis=0))(_CENTRES)
    resolved = np.interp(_CENTRES, RESOLVED_HZ, [1, 0])[:, None]
    return (same + resolved * (_read_at(_CENTRES / factor) - same) @ harmonics).T.astype(np.float32)


def shift_pitch(mel: Floats, factor: float) -> Floats:
    return np.hstack([mel[:, :NARROW_BANDS] @ _matrix(factor), mel[:, NARROW_BANDS:]])
