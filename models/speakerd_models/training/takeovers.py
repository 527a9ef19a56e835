"""Simulated calls that another speaker takes over, and from them the space in which a call's seconds are compared."""

from collections.abc import Sequence
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerd.engine.bundle import Bundle
from speakerd.engine.listener import Listener
from speakerd.engine.scorers.embedding import Embedding, pool
from speakerd.engine.spectrum import log_mel
from speakerd.engine.units import HANDSETS, NARROW_RATE, WIDE_RATE, WIDEBAND, Array, Arrays, Floats, overlap
from speakerd.errors import InputError
from speakerd_models.jobs import run_jobs
from speakerd_models.training.back_ends import Material, pitch_scatter
from speakerd_models.training.channels import WITH_AMR, surround, transmit
from speakerd_models.training.corpus import Recording
from speakerd_models.training.hearing import hear_spectra
from speakerd_models.training.linear import scatter, weighted_discriminants
from speakerd_models.training.pieces import SPEEDS, cut, load_sounds
from speakerd_models.training.prepare import load_prepared
from speakerd_models.training.sounds import Rng, unit

MOST_CALLS, BATCH = 2_000, 32
FIRST_VOICE_S, SECOND_VOICE_S = 120, 7
STRETCH_S = 3
DIMENSIONS, RIDGE, EMPHASIS = 96, 0.3, 0.35
LEAST_RATIO = 0.19  # or few speakers would leave few directions, in which one voice looks like two
MANNER_WEIGHT = 7
PITCH_WEIGHT = 150  # of moves in pitch, where they have to stand in for manners


class Cast(NamedTuple):
    recordings: Sequence[Recording]
    folder: Path  # where they are prepared


class Casting(NamedTuple):
    first: int  # the numbers of two recordings
    second: int
    speed: float


class Takeover(NamedTuple):
    """The embedding network's pooled statistics, a row for each second."""

    first: Floats
    second: Floats


def pair(recordings: Sequence[Recording], speeds: Sequence[float]) -> list[Casting]:
    """Follow each recording with another speaker's that is as like it as the labels allow."""
    rng, castings = np.random.default_rng(0), []
    speakers = np.array([each.speaker for each in recordings])
    labels = np.array([(each.corpus, each.sex, each.language) for each in recordings])
    for first in rng.permutation(len(recordings))[: MOST_CALLS // len(speeds)].tolist():
        likeness = np.where(speakers == speakers[first], -1, (labels == labels[first]).sum(axis=1))
        castings += [Casting(first, int(rng.choice(np.flatnonzero(likeness == likeness.max()))), s) for s in speeds]
    return castings


def _call(work: Path, folder: Path, casting: Casting, rng: Rng) -> Floats:
    def voice(index: int, seconds: float) -> Array:
        pcm = load_prepared(folder, index).pcm
        start_s = rng.uniform(0, max(0, len(pcm) / WIDE_RATE - seconds))
        return unit(cut(pcm, start_s, seconds, casting.speed, NARROW_RATE))

    voices = np.r_[voice(casting.first, FIRST_VOICE_S), voice(casting.second, SECOND_VOICE_S * casting.speed)]
    sound = surround(voices, NARROW_RATE, load_sounds(work), rng)
    audio = transmit(sound, HANDSETS[rng.integers(WIDEBAND)], rng, WITH_AMR)
    return log_mel(np.pad(audio, (overlap(NARROW_RATE), 0)), NARROW_RATE)


def _hear(bundle: Bundle, work: Path, folder: Path, castings: Sequence[Casting]) -> list[Takeover]:
    """The seconds about the change may be either speaker's, and are left out."""
    rng, takeovers = np.random.default_rng(castings[0][:2]), []
    spectra = [_call(work, folder, casting, rng) for casting in castings]
    embedding = Embedding(Bundle(bundle.networks, {Embedding.kind: {}}))
    for heard in hear_spectra(Listener(bundle), spectra, [embedding]):
        if (sums := heard.states.get(embedding.name)) and len(moments := sums.closed()) >= SECOND_VOICE_S + STRETCH_S:
            rows = np.zeros((len(moments), len(moments[0]) - 1), np.float32)
            for second, row in zip(moments, rows, strict=True):
                pool(second, row)
            takeovers.append(Takeover(rows[:-SECOND_VOICE_S], rows[-STRETCH_S:]))
    return takeovers


def _play(bundle: Bundle, work: Path, cast: Cast, speeds: Sequence[float], processes: int) -> list[Takeover]:
    jobs = list(batched(pair(cast.recordings, speeds), BATCH, strict=False))
    return list(chain(*run_jobs(partial(_hear, bundle, work, cast.folder), jobs, "playing takeovers", processes)))


def manner_scatter(expressive: Sequence[Takeover]) -> Array:
    """How a few seconds of one speaker differ from their others, as when they laugh, quote someone or get cross."""
    long = [call.first - call.first.mean(axis=0) for call in expressive if len(call.first) >= 3 * STRETCH_S]
    if not long:
        raise InputError(f"no --expressive recording holds {3 * STRETCH_S + 1} s of speech")
    return scatter(np.concatenate([sliding_window_view(x, STRETCH_S, 0).mean(axis=2) for x in long]))


def project(calls: Sequence[Takeover], manner: Array) -> Arrays:
    """The space in which two voices on one line differ most, and the seconds and manners of one voice least."""
    if len(calls) < 2:
        raise InputError(f"training needs some recordings with {STRETCH_S + 2} s of speech or more")
    means = [call.first.mean(axis=0) for call in calls]
    within = scatter(np.concatenate([call.first - mean for call, mean in zip(calls, means, strict=True)]), RIDGE)
    between = scatter(np.array([call.second.mean(axis=0) for call in calls]) - means)
    projection = weighted_discriminants(between, within + manner, DIMENSIONS, EMPHASIS, LEAST_RATIO)
    return {"call_centre": np.mean(means, axis=0), "call_projection": projection}


def fit_seconds(material: Material, work: Path, ordinary: Cast, expressive: Cast, processes: int) -> Arrays:
    few = len(ordinary.recordings) * len(SPEEDS) <= MOST_CALLS
    calls = _play(material.bundle, work, ordinary, SPEEDS if few else SPEEDS[:1], processes)
    if not expressive.recordings:
        return project(calls, PITCH_WEIGHT * pitch_scatter(material))
    lively = _play(material.bundle, work, expressive, SPEEDS, processes)
    return project(calls + lively, MANNER_WEIGHT * manner_scatter(lively))
