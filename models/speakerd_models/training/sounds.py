"""Sounds that are not speech: to mix under it, and to teach the speech detector what to ignore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import soxr
from scipy import fft, signal

from speakerd.engine.units import WIDE_RATE, Array

Rng = np.random.Generator

DTMF_HZ = [(low, high) for low in (697, 770, 852, 941) for high in (1209, 1336, 1477, 1633)]
PROGRESS_HZ = [(350, 440), (440, 480), (480, 620), (400, 450), (425,), (400,), (1000,), (1100,), (2100,)]


def unit(x: Array) -> Array:
    return np.asarray(x / (np.sqrt(np.mean(np.square(x, dtype=np.float32))) + 1e-9), np.float32)


def excerpt(clip: Array, size: int, rate: int, rng: Rng, speed: float = 1.0) -> Array:
    """`size` samples at `rate` from anywhere in a wideband clip, which loops."""
    taken = round(size * speed * WIDE_RATE / rate) + 8
    piece = clip.take(np.arange(taken) + rng.integers(len(clip)), mode="wrap").astype(np.float32)
    return unit(soxr.resample(piece, WIDE_RATE * speed, rate, "LQ")[:size])


def hiss(size: int, rate: int, rng: Rng) -> Array:
    """Noise of any colour from blue to brown, steady or in gusts."""
    padded = fft.next_fast_len(size, real=True)
    hz = np.maximum(fft.rfftfreq(padded, 1 / rate), 40).astype(np.float32)
    gain = hz ** np.float32(rng.uniform(-1.1, 0.3))
    gain *= np.exp(np.interp(hz, np.linspace(0, rate / 2, 9), rng.normal(0, rng.uniform(0, 1), 9)))
    noise = fft.irfft(fft.rfft(rng.standard_normal(padded, np.float32)) * gain, padded)[:size]
    if rng.random() < 0.35:
        knots = 2 + int(size / rate * rng.uniform(0.5, 10))
        noise *= np.exp(
            np.interp(np.arange(size), np.linspace(0, size, knots), rng.normal(0, rng.uniform(0.2, 2), knots))
        )
    return unit(noise)


def _partials(hz: Array, gains: Array, rate: int) -> Array:
    """A periodic wave with the pitch track `hz` and one gain for each harmonic."""
    cycle = fft.irfft(np.r_[0, gains[: max(1, int(rate / 2 / hz.max()))]], 1024)
    return cycle[(np.cumsum(hz) * (1024 / rate)).astype(np.int64) % 1024]


def hum(size: int, rate: int, rng: Rng) -> Array:
    """Mains hum, or the buzz of a motor."""
    pitch = rng.choice([50, 60, 100, 120, rng.uniform(70, 400)])
    return unit(_partials(np.full(size, pitch), rng.random(60) / np.arange(1, 61) ** rng.uniform(0, 2), rate))


def tones(size: int, rate: int, rng: Rng) -> Array:
    """Dialling, ringing, beeps and sweeps."""
    out, t = np.zeros(size, np.float32), np.arange(size) / rate
    kind = rng.integers(4)
    if kind == 0:
        sweep = np.exp(np.interp(t, np.linspace(0, t[-1], n := rng.integers(2, 24)), rng.uniform(4.5, 8.2, n)))
        return unit(_partials(sweep, np.arange(1.0, 20) ** -rng.choice([1, 2, 20]), rate))
    progress = PROGRESS_HZ[rng.integers(len(PROGRESS_HZ))]
    chords: Any = [DTMF_HZ, [progress], np.exp(rng.uniform(4.5, 8.2, (3, 1)))][kind - 1]
    on, off = (np.exp(rng.uniform(-3, -1 if kind == 1 else 1.5, 2)) * rate).astype(int)
    for start in range(0, size, on + off):
        span = slice(start, start + on)
        out[span] = sum(np.sin(2 * np.pi * hz * t[span]) for hz in chords[rng.integers(len(chords))])
    return unit(out)


def tune(size: int, rate: int, rng: Rng) -> Array:
    """One to four made-up instruments, plucked or bowed, playing random notes."""
    out, beat = np.zeros(size, np.float32), rng.uniform(0.1, 0.5)
    for _ in range(rng.integers(1, 5)):
        timbre = rng.random(30) / np.arange(1, 31) ** rng.uniform(0.3, 2.5)
        lowest, vibrato = rng.uniform(65, 400), rng.choice([0, 0, 0.01, 0.025])
        attack, decay, start = rng.choice([0.003, 0.02, 0.1]), rng.choice([0.3, 3, 10]), 0
        while start < size:
            t = np.arange(min(size - start, int(beat * rng.choice([1, 1, 2, 4]) * rate))) / rate
            hz = lowest * 2 ** (rng.integers(20) / 12) * (1 + vibrato * np.sin(35 * t))
            swell = np.minimum(1, np.minimum(t / attack, t[::-1] / 0.01)) * np.exp(-decay * t)
            out[start : start + len(t)] += _partials(hz, timbre, rate) * swell * (rng.random() > 0.15)
            start += len(t)
    return unit(out)


def knocks(size: int, rate: int, rng: Rng) -> Array:
    """Clicks, typing and bumps."""
    hits = (rng.random(size) < rng.uniform(1, 12) / rate) * rng.standard_normal(size)
    length = int(rate * rng.uniform(0.005, 0.3))
    return unit(signal.oaconvolve(hits, hiss(length, rate, rng) * np.exp(-6 * np.arange(length) / length))[:size])


@dataclass(frozen=True)
class Sounds:
    """Recorded clips at the wideband rate. Sounds are synthesised in place of a kind that has none."""

    noise: Sequence[Array] = ()
    music: Sequence[Array] = ()
    talkers: Sequence[Array] = ()

    def alone(self, size: int, rate: int, rng: Rng) -> Array:
        kinds = [self._music, self._noise, tune, tones, hiss, hum, knocks]
        return kinds[rng.choice(len(kinds), p=[0.5, 0.14, 0.1, 0.1, 0.08, 0.04, 0.04])](size, rate, rng)

    def behind_speech(self, size: int, rate: int, rng: Rng) -> Array:
        kinds = [self._noise, hiss, self._babble, self._music, hum, knocks]
        return kinds[rng.choice(len(kinds), p=[0.33, 0.27, 0.22, 0.11, 0.04, 0.03])](size, rate, rng)

    def _noise(self, size: int, rate: int, rng: Rng) -> Array:
        return _recorded(self.noise, size, rate, rng) if self.noise else hiss(size, rate, rng)

    def _music(self, size: int, rate: int, rng: Rng) -> Array:
        return _recorded(self.music, size, rate, rng) if self.music else tune(size, rate, rng)

    def _babble(self, size: int, rate: int, rng: Rng) -> Array:
        if not self.talkers:
            return hiss(size, rate, rng)
        chosen = rng.integers(len(self.talkers), size=rng.integers(2, 6))
        return unit(np.sum([excerpt(self.talkers[i], size, rate, rng) for i in map(int, chosen)], axis=0))


def _recorded(clips: Sequence[Array], size: int, rate: int, rng: Rng) -> Array:
    return excerpt(clips[int(rng.integers(len(clips)))], size, rate, rng, speed=np.exp(rng.uniform(-0.35, 0.35)))
