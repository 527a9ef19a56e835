"""Fits the fusion and the thresholds to trials whose answers are known."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from speakerd.engine.decision import LEAST_SPEECH_S
from speakerd.engine.fusion import Weights, fuse, terms, weights_for
from speakerd.engine.units import BLOCKS_PER_S, Array, Arrays
from speakerd.errors import InputError
from speakerd_models.bundle import load_bundle, scorers_hash
from speakerd_models.evaluation.metrics import Costs, min_dcf
from speakerd_models.evaluation.scoring import Schedule, Setup, as_trials, score_trials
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
    scorers: tuple[str, ...]

    def where(self, kept: Array) -> Measured:
        calls = self.calls[kept[self.followed]]
        return Measured(self.looks[kept], self.targets[kept], self.followed[kept], calls, self.scorers)

    def impostor_calls(self) -> Array:
        return self.calls[~self.targets[self.followed]]


def pooled(sets: Sequence[Measured]) -> Measured:
    looks, targets, followed, calls = (np.concatenate([each[n] for each in sets]) for n in range(4))
    return Measured(looks, targets, followed, calls, sets[0].scorers)


def some(among: Array, most: int) -> Array:
    chosen = np.zeros(len(among), bool)
    chosen[np.random.default_rng(0).permutation(np.flatnonzero(among))[:most]] = True
    return chosen


def fingerprint(trials: TrialSet, setup: Setup) -> str:
    """Of all that a set's scores depend on."""
    files = [trials.path(row) for rows in (*trials.models.values(), trials.tests.values()) for row in rows]
    facts: list[object] = [scorers_hash(load_bundle(setup.bundle)), setup._replace(bundle=None, processes=1)]
    facts.append([(path.name, path.stat().st_size) for path in files])
    return hashlib.sha256(repr(facts).encode() + trials.pairs.tobytes()).hexdigest()[:16]


def measure(trials: TrialSet, setup: Setup, cache: Path) -> Measured:
    """Score a trial set, unless `cache` holds its scores by the same scorers."""
    targets, path = trials.targets(), cache / f"{fingerprint(trials, setup)}.npz"
    followed = some(targets, FOLLOWED_TARGETS) | some(~targets, FOLLOWED_IMPOSTORS)
    if not path.exists():
        schedules = [Schedule(SECONDS, np.ones_like(targets)), Schedule(CALL_SECONDS.tolist(), followed)]
        looks, calls = score_trials(trials, setup, schedules)
        with whole(path) as out:
            np.savez(out, looks=looks, calls=calls)
    with np.load(path) as saved:
        return Measured(saved["looks"], targets, followed, saved["calls"], setup.scorers)


def llrs(looks: Array, weights: Weights) -> Array:
    """The fused ratio of each look; NaN where there is no answer."""
    return np.where(looks["speech_s"] > 0, fuse(as_trials(looks), weights).reshape(looks.shape), np.nan)


def peaks(calls: Array, weights: Weights) -> Array:
    """For each call and look, the highest ratio so far at which a decision could be made."""
    decidable = np.where(calls["speech_s"] >= LEAST_SPEECH_S, llrs(calls, weights), -np.inf)
    return np.maximum.accumulate(decidable, axis=1)


def logistic_regression(x: Array, targets: Array, prior: Array, ridge: float) -> Array:
    """Newton's method on Cllr: targets and impostors weigh the same in all. The ridge pulls towards `prior`."""
    shares, weights = 0.5 / np.where(targets, targets.sum(), (~targets).sum()), np.zeros(x.shape[1])
    for _ in range(30):
        chance = expit(x @ weights)
        curvature = (x.T * (shares * chance * (1 - chance))) @ x + ridge * np.eye(len(weights))
        step = np.linalg.solve(curvature, x.T @ (shares * (chance - targets)) + ridge * (weights - prior))
        weights -= step
        if np.abs(step).max() < 1e-5:
            break
    return weights


def fit_weights(measured: Measured, scorers: Sequence[str], prior: Arrays | None, ridge: float) -> Arrays:
    if not measured.targets.any():
        raise InputError("fusion needs target trials")
    kept = measured.targets | some(~measured.targets, FITTED_IMPOSTORS)
    trials = as_trials(measured.looks[kept])
    x = terms(trials._replace(scores=trials.scores[:, [measured.scorers.index(name) for name in scorers]]), scorers)
    start = weights_for(prior, scorers).table if prior else np.zeros(x.shape[1])
    weights = logistic_regression(x, np.repeat(measured.targets[kept], len(SECONDS)), start, ridge)
    return {"scorers": np.array(scorers), "weights": weights}


def with_thresholds(fusion: Arrays, measured: Measured) -> Arrays:
    """Add how high impostors' calls ever reach and, given target trials, the share at which the cost is least."""
    highest = peaks(measured.calls, weights_for(fusion, measured.scorers))[:, -1]
    owners, impostors = measured.targets[measured.followed], highest[~measured.targets[measured.followed]]
    if not len(impostors := impostors[np.isfinite(impostors)]):
        raise InputError(f"thresholds need impostor trials with {LEAST_SPEECH_S} s of speech")
    rates = np.array([rate for rate in FALSE_ACCEPT_RATES if rate * len(impostors) >= 5] or FALSE_ACCEPT_RATES[-1:])
    fitted = {"false_accept_rates": rates, "peak_llrs": np.quantile(impostors, 1 - rates)}
    if owners.any():
        share = np.mean(impostors >= min_dcf(highest, owners, Costs()).threshold)
        fitted["least_cost_rate"] = np.clip(share, 1 / len(impostors), FALSE_ACCEPT_RATES[-1])
    return {key: fusion[key] for key in ("scorers", "weights")} | fitted


def fit_fusion(
    measured: Measured, scorers: Sequence[str] = (), prior: Arrays | None = None, ridge: float = RIDGE
) -> Arrays:
    """The bundle's fusion part, for these of the measured scorers or for all."""
    return with_thresholds(fit_weights(measured, scorers or measured.scorers, prior, ridge), measured)
