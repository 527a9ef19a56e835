"""Fits the fusion and the thresholds to trials whose answers are known."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from speakerd.engine.decision import LEAST_SPEECH_S
from speakerd.engine.fusion import fuse, terms
from speakerd.engine.units import BLOCKS_PER_S, Array, Arrays
from speakerd.errors import InputError
from speakerd_models.bundle import load_bundle, scorers_hash
from speakerd_models.evaluation.scoring import as_trials, enrolled
from speakerd_models.evaluation.trials import TrialSet
from speakerd_models.jobs import whole

SECONDS = (3, 10, 30)
CALL_SECONDS = np.arange(1, 30 * BLOCKS_PER_S + 1) / BLOCKS_PER_S
FOLLOWED_IMPOSTORS, FOLLOWED_TARGETS = 8_000, 1_000  # trials of each set that are followed through the whole call
FITTED_IMPOSTORS = 40_000
RIDGE = 1e-4
FALSE_ACCEPT_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


class Measured(NamedTuple):
    """Scores of one or more trial sets, before fusion."""

    looks: Array  # [trials, SECONDS]
    targets: Array
    followed: Array  # true for the trials that have a row in `calls`
    calls: Array  # [followed trials, CALL_SECONDS]

    def where(self, kept: Array) -> "Measured":
        return Measured(self.looks[kept], self.targets[kept], self.followed[kept], self.calls[kept[self.followed]])


def pooled(sets: Sequence[Measured]) -> Measured:
    return Measured(*map(np.concatenate, zip(*sets, strict=True)))


def _some(among: Array, most: int) -> Array:
    chosen = np.zeros(len(among), bool)
    chosen[np.random.default_rng(0).permutation(np.flatnonzero(among))[:most]] = True
    return chosen


def measure(trials: TrialSet, bundle: Path | None, cache: Path, processes: int) -> Measured:
    """Score a trial set, unless `cache` holds its scores by the same scorers."""
    targets = trials.targets()
    files = [trials.path(row) for rows in (*trials.models.values(), trials.tests.values()) for row in rows]
    facts = [scorers_hash(load_bundle(bundle)), [(path.name, path.stat().st_size) for path in files]]
    path = cache / f"{hashlib.sha256(repr(facts).encode() + trials.pairs.tobytes()).hexdigest()[:16]}.npz"
    followed = _some(targets, FOLLOWED_TARGETS) | _some(~targets, FOLLOWED_IMPOSTORS)
    if not path.exists():
        with enrolled(trials, bundle, processes) as scoring, whole(path) as out:
            np.savez(out, looks=scoring.looks(SECONDS), calls=scoring.looks(CALL_SECONDS.tolist(), followed))
    with np.load(path) as saved:
        return Measured(saved["looks"], targets, followed, saved["calls"])


def llrs(looks: Array, weights: Array) -> Array:
    """The fused ratio of each look; NaN where there is no answer."""
    return np.where(looks["speech_s"] > 0, fuse(as_trials(looks), weights).reshape(looks.shape), np.nan)


def peaks(calls: Array, weights: Array) -> Array:
    """For each call and look, the highest ratio so far at which a decision could be made."""
    decidable = np.where(calls["speech_s"] >= LEAST_SPEECH_S, llrs(calls, weights), -np.inf)
    return np.maximum.accumulate(decidable, axis=1)


def _logistic_regression(x: Array, targets: Array) -> Array:
    """Newton's method on Cllr: targets and impostors weigh the same in all."""
    shares, weights = 0.5 / np.where(targets, targets.sum(), (~targets).sum()), np.zeros(x.shape[1])
    for _ in range(30):
        chance = expit(x @ weights)
        curvature = (x.T * (shares * chance * (1 - chance))) @ x + RIDGE * np.eye(len(weights))
        step = np.linalg.solve(curvature, x.T @ (shares * (chance - targets)) + RIDGE * weights)
        weights -= step
        if np.abs(step).max() < 1e-5:
            break
    return weights


def fit_fusion(measured: Measured) -> Arrays:
    """The bundle's fusion part: its weights, and how high impostors' calls ever reach."""
    impostor_calls = measured.calls[~measured.targets[measured.followed]]
    if not measured.targets.any() or not (impostor_calls["speech_s"] >= LEAST_SPEECH_S).any():
        raise InputError(f"fusion needs target trials, and impostor trials with {LEAST_SPEECH_S} s of speech")
    fitted = measured.where(measured.targets | _some(~measured.targets, FITTED_IMPOSTORS))
    weights = _logistic_regression(terms(as_trials(fitted.looks)), np.repeat(fitted.targets, len(SECONDS)))
    highest = peaks(impostor_calls, weights)[:, -1]
    highest = highest[np.isfinite(highest)]
    rates = np.array([rate for rate in FALSE_ACCEPT_RATES if rate * len(highest) >= 5] or FALSE_ACCEPT_RATES[-1:])
    return {"weights": weights, "false_accept_rates": rates, "peak_llrs": np.quantile(highest, 1 - rates)}
