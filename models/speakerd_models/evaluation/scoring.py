"""Runs a trial set through the engine, on several processes."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np

from speakerd.engine.engine import Engine
from speakerd.engine.fusion import Trials
from speakerd.engine.norms import Norm
from speakerd.engine.scorers import SCORERS
from speakerd.engine.units import BLOCKS_PER_S, Array, Audio
from speakerd.engine.voice import Voice
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.evaluation.trials import TrialSet
from speakerd_models.jobs import run_jobs

T = TypeVar("T")
BATCH = 24
NORMS: tuple[Norm, ...] = get_args(Norm)
# One trial after some seconds of its test. `speech_s` is 0 where there is no answer.
LOOK = np.dtype(
    [
        *((norm, "f4", (len(SCORERS),)) for norm in NORMS),
        *((name, "f4") for name in Trials._fields[1:]),
        ("handset", "i1"),
    ]
)


def as_trials(looks: Array, norm: Norm = "hnorm") -> Trials:
    looks = looks.ravel()
    return Trials(looks[norm], *(looks[name] for name in Trials._fields[1:]))


@lru_cache(maxsize=1)
def _engine(bundle: Path | None) -> Engine:
    return Engine(load_bundle(bundle))


@lru_cache(maxsize=2048)
def _voice(voices: Path, model: int) -> Voice | None:
    if not (path := voices / f"{model}.npz").exists():
        return None
    with np.load(path) as archive:
        return Voice.unflatten(archive)


def _enrol(bundle: Path | None, voices: Path, channel: int | None, models: Sequence[tuple[int, list[Path]]]) -> None:
    engine = _engine(bundle)
    heard = iter(engine.hear(read_audio(path, channel) for _, paths in models for path in paths))
    for model, paths in models:
        recordings = [next(heard) for _ in paths]
        if any(recording.speech_s for recording in recordings):
            np.savez(voices / f"{model}.npz", allow_pickle=False, **engine.enrol(recordings, least_s=0).flatten())


def _test(
    bundle: Path | None, voices: Path, channel: int | None, blocks: Sequence[int], tests: Sequence[tuple[Path, Array]]
) -> Array:
    """Return [trials, blocks] looks for some tests, each with the models that it meets."""
    engine, streams, tried, answerable = _engine(bundle), [], [], []
    for path, models in tests:
        samples, rate = read_audio(path, channel)
        streams.append(engine.load(Audio(samples[: max(blocks) * rate // BLOCKS_PER_S], rate)))
        found = [_voice(voices, model) for model in models.tolist()]
        tried.append([voice for voice in found if voice])
        answerable += [voice is not None for voice in found]
    looks = np.zeros((len(answerable), len(blocks)), LOOK)
    for norm in NORMS:
        looks[norm] = np.nan
    owners, done = np.repeat(np.arange(len(tests)), [len(models) for _, models in tests]), 0
    for column in np.argsort(blocks):
        while done < blocks[column] and (ready := [stream for stream in streams if stream.feed.ready]):
            engine.listen(ready)
            done += 1
        spoken = [i for i, stream in enumerate(streams) if stream.speech_s and tried[i]]
        if not spoken:
            continue
        summaries = engine.summarise(many := [streams[i].hearing.heard for i in spoken])
        results = engine.compare(many, summaries, [tried[i] for i in spoken], NORMS)
        rows = np.isin(owners, spoken) & answerable
        for norm, trials in zip(NORMS, results, strict=True):
            looks[norm][rows, column] = trials.scores
        for name in Trials._fields[1:]:
            looks[name][rows, column] = getattr(results[0], name)
        looks["handset"][rows, column] = np.repeat(summaries.handsets.argmax(axis=1), [len(tried[i]) for i in spoken])
    return looks


class Scoring:
    """A trial set whose models are enrolled."""

    def __init__(
        self, trials: TrialSet, bundle: Path | None, voices: Path, processes: int, channel: int | None
    ) -> None:
        self._trials, self._processes = trials, processes
        self._shared = (bundle, voices, channel)
        rows = list(trials.models.values())
        models = [
            (model, [trials.path(row) for row in rows[model]]) for model in np.unique(trials.pairs[:, 0]).tolist()
        ]
        list(run_jobs(partial(_enrol, *self._shared), _batches(models), "enrolling", processes))

    def looks(self, seconds: Sequence[float], chosen: Array | None = None) -> Array:
        """[trials, seconds] looks at the `chosen` trials, or at all."""
        pairs = self._trials.pairs if chosen is None else self._trials.pairs[chosen]
        order = np.argsort(pairs[:, 1], kind="stable")
        tests, firsts = np.unique(pairs[order, 1], return_index=True)
        paths = [self._trials.path(row) for row in self._trials.tests.values()]
        jobs = [
            (paths[test], models) for test, models in zip(tests, np.split(pairs[order, 0], firsts[1:]), strict=True)
        ]
        work = partial(_test, *self._shared, [int(s * BLOCKS_PER_S) for s in seconds])
        looks = np.empty((len(pairs), len(seconds)), LOOK)
        looks[order] = np.concatenate(list(run_jobs(work, _batches(jobs), "scoring", self._processes)))
        return looks


def _batches(jobs: list[T]) -> list[list[T]]:
    return [jobs[first : first + BATCH] for first in range(0, len(jobs), BATCH)]


@contextmanager
def enrolled(trials: TrialSet, bundle: Path | None, processes: int, channel: int | None = None) -> Iterator[Scoring]:
    _engine.cache_clear()
    with tempfile.TemporaryDirectory(prefix="speakerd-") as voices:
        yield Scoring(trials, bundle, Path(voices), processes, channel)
