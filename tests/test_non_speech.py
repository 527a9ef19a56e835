"""Sounds that are not speech must never lead to a decision."""

from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from speakerd.ingest.files import read_audio
from support import at_rate, play, roster_of

HOLD_MUSIC = Path("/usr/share/asterisk/moh")  # Debian's asterisk-moh-opsound-wav, which is not trained on


def sounds(rate):
    t, rng = np.arange(20 * rate) / rate, np.random.default_rng(0)

    def chord(*pitches):
        return sum(np.sin(2 * np.pi * hz * t) for hz in pitches) / len(pitches)

    white, digit = rng.uniform(-1, 1, len(t)), (t * 5).astype(int)
    return {
        "hiss": white,
        "rumble": signal.lfilter([0.1], [1, -0.98], white),
        "pulsed noise": white * np.sin(2 * np.pi * 2 * t) ** 2,
        "hum": chord(50, 100, 150, 250, 350),
        "buzz": signal.sawtooth(2 * np.pi * 120 * t),
        "tone": chord(1000),
        "ringing": chord(440, 480) * (t % 6 < 2),
        "busy": chord(480, 620) * (t % 1 < 0.5),
        "dtmf": chord(np.take([697, 770, 852, 941], digit % 4), np.take([1209, 1336, 1477], digit % 3))
        * (t % 0.2 < 0.1),
        "siren": np.sin(2 * np.pi * (900 * t + 60 * np.sin(2 * np.pi * t))),
        "clicks": 1.0 * (rng.random(len(t)) < 5 / rate),
    }


@pytest.mark.parametrize("rate", [8_000, 16_000])
@pytest.mark.parametrize("level", [0.005, 0.1, 0.9])
def test_noise_and_tones_hold_no_speech(engine, owner, rate, level):
    named = sounds(rate)
    results = play(engine, roster_of(owner=owner), [(rate, [level * sound]) for sound in named.values()])
    assert [name for name, verdicts in zip(named, results, strict=True) if verdicts[-1].llr is not None] == []


@pytest.mark.skipif(not HOLD_MUSIC.is_dir(), reason="asterisk-moh-opsound-wav is not installed")
def test_hold_music_stays_undecided_and_does_not_spoil_the_call(engine, owner, clips):
    tracks = [read_audio(path) for path in sorted(HOLD_MUSIC.glob("*.wav"))]
    voice = at_rate(clips["owner"], 8_000).samples
    results = play(engine, roster_of(owner=owner), [(8_000, [track.samples, voice]) for track in tracks])
    assert tracks
    for track, verdicts in zip(tracks, results, strict=True):
        assert {verdict.decision for verdict in verdicts[: int(track.seconds * 4)]} == {"undecided"}
        assert verdicts[-1].decision == "accept"
