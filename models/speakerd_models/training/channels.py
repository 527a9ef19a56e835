"""Simulated rooms, handsets and lines, in random combination."""

import numpy as np
from scipy import signal

from speakerd.engine.units import NARROW_RATE, WIDE_RATE, Array
from speakerd_models.training.codecs import round_trip
from speakerd_models.training.sounds import Rng, Sounds, hiss, unit

Codecs = dict[str, list[tuple[str, int]]]
# For each handset: the codecs that may follow it, with their bit rates. A repeat is likelier.
CODECS: Codecs = {
    "carbon": [("mu-law", 0), ("a-law", 0), ("mu-law", 0), ("g726", 32_000)],
    "electret": [("mu-law", 0), ("a-law", 0), ("", 0), ("g726", 32_000), ("g726", 24_000), ("adpcm", 0)],
    "mobile": [("gsm", 0)] * 6 + [("opus", 7_000), ("opus", 11_000), ("g726", 16_000)],
    "wideband": [("", 0)] * 9 + [("g722", 64_000)] * 2 + [("opus", 14_000)],
}
# AMR needs a system library, which only training asks for.
WITH_AMR = CODECS | {"mobile": [*CODECS["mobile"], ("amr", 4_750), ("amr", 5_900), ("amr", 7_400), ("amr", 12_200)]}


def rate_of(handset: str) -> int:
    return WIDE_RATE if handset == "wideband" else NARROW_RATE


def db(gain: float) -> float:
    return float(10 ** (gain / 20))


def room(x: Array, rate: int, rng: Rng) -> Array:
    """A direct path, a few early reflections, and a tail that loses its treble first."""
    rt60 = np.exp(rng.uniform(np.log(0.12), np.log(0.8)))
    t = np.arange(int(rt60 * rate * 0.8)) / rate
    noise = rng.standard_normal(len(t))
    dull = signal.lfilter([0.4], [1, -0.6], noise)
    echo = dull * db(-60) ** (t / rt60) + (noise - dull) * db(-60) ** (t / rt60 * rng.uniform(1, 2))
    echo[rng.integers(rate // 1000, rate // 30, 6)] += rng.normal(0, 5, 6)
    echo *= db(-rng.uniform(-2, 18)) / np.linalg.norm(echo)
    echo[0] = 1
    return signal.oaconvolve(x, echo.astype(np.float32))[: len(x)]


def resonances(x: Array, rate: int, rng: Rng, count: int, height_db: float) -> Array:
    """Peaks and dips, as a capsule and its housing give."""
    centre = np.pi * rng.uniform(0.04, 0.93, count)
    width = np.sin(centre) / (2 * rng.uniform(0.6, 5, count))
    root = 10 ** (rng.normal(0, height_db, count) / 40)
    middle = -2 * np.cos(centre)
    sections = np.stack([1 + width * root, middle, 1 - width * root, 1 + width / root, middle, 1 - width / root], 1)
    return unit(signal.sosfilt(sections / sections[:, 3:4], x))


def band_limit(x: Array, rate: int, rng: Rng, low: float, high: float) -> Array:
    return unit(signal.sosfilt(signal.butter(rng.integers(2, 7), [low, high], "bandpass", fs=rate, output="sos"), x))


def carbon_button(x: Array, rng: Rng) -> Array:
    """Granules give way more easily in one direction than the other, and crackle as they move."""
    drive = rng.uniform(0.15, 0.8) * np.where(x > 0, 1, rng.uniform(0.3, 0.9))
    knee = rng.uniform(1, 3)
    x = x / (1 + np.abs(x * drive) ** knee) ** (1 / knee)
    return x + np.abs(x) * rng.standard_normal(len(x)) * db(-rng.uniform(20, 36))


def gain_control(x: Array, rate: int, rng: Rng) -> Array:
    pole = np.exp(-1 / (rate * rng.uniform(0.03, 0.6)))
    power = signal.lfilter([1 - pole], [1, -pole], x**2, zi=[pole])[0]
    return unit(x * (power + 0.02) ** -rng.uniform(0.1, 0.4))


def lose_packets(x: Array, rate: int, rng: Rng) -> Array:
    """Lost 20 ms packets, left silent or concealed by a repeat."""
    packets = x[: len(x) - len(x) % (rate // 50)].reshape(-1, rate // 50)
    lost = np.flatnonzero(rng.random(len(packets)) < rng.uniform(0.003, 0.05))
    packets[lost] = packets[lost - 1] * rng.choice([0, 0.7])
    return x


def surround(speech: Array, rate: int, sounds: Sounds, rng: Rng) -> Array:
    """Put a talker in a place."""
    x = unit(room(speech, rate, rng) if rng.random() < 0.4 else speech)
    if rng.random() < 0.85:
        x = x + sounds.behind_speech(len(x), rate, rng) * db(-rng.uniform(7, 34))
    return x


def transmit(x: Array, handset: str, rng: Rng, codecs: Codecs = CODECS) -> Array:
    """Pass sound at `rate_of(handset)` through a handset of that class and a line."""
    rate = rate_of(handset)
    if rng.random() < 0.3:
        x = unit(x) + hiss(len(x), rate, rng) * db(-rng.uniform(25, 55))
    if handset == "carbon":
        x = carbon_button(resonances(band_limit(x, rate, rng, rng.uniform(100, 400), 3_700), rate, rng, 6, 8), rng)
    x = resonances(x, rate, rng, int(rng.integers(2, 9)), rng.uniform(1, 6))
    if handset != "carbon" and rng.random() < 0.12:
        limit = rng.uniform(2, 7)
        x = np.clip(x, -limit, limit)
    if handset == "wideband":
        if rng.random() < 0.5:
            x = band_limit(x, rate, rng, rng.uniform(30, 250), rng.uniform(5_800, 7_900))
    elif handset == "carbon" or rng.random() < 0.7:
        x = band_limit(x, rate, rng, rng.uniform(90, 400), rng.uniform(3_000, 3_900))
    if rng.random() < (0.3 if handset == "mobile" else 0.1):
        x = gain_control(x, rate, rng)
    x = np.clip(x * db(rng.uniform(-50 if handset == "wideband" else -40, -14)), -1, 1)
    codec, bit_rate = codecs[handset][rng.integers(len(codecs[handset]))]
    if codec:
        x = round_trip(x, rate, codec, bit_rate)
    if rng.random() < (0.5 if handset == "mobile" else 0.08):
        x = lose_packets(x, rate, rng)
    return x.astype(np.float32)
