"""Runs a trial set through the engine, on several processes."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from speakerd.engine.engine import Aligner, Engine
from speakerd.engine.fusion import Trials
from speakerd.engine.norms import Norm
from speakerd.engine.stream import Stream
from speakerd.engine.units import BLOCKS_PER_S, Array, Audio
from speakerd.engine.voice import Voice
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.evaluation.trials import TrialSet
from speakerd_models.jobs import run_jobs

BATCH = 24
NORMS: tuple[Norm, ...] = get_args(Norm)


class Setup(NamedTuple):
    bundle: Path | None
    scorers: tuple[str, ...]
    processes: int
    channel: int | None = None
    recogniser: bool = False  # pocketsphinx's alignments take the place of the tokenizer's
    enrolment_s: float | None = None  # of each recording, if not all


class Schedule(NamedTuple):
    """When to look, and at which trials."""

    seconds: Sequence[float]
    chosen: Array


def no_looks(trials: int, count: int, scorers: int) -> Array:
    """A look is one trial after some seconds of its test. Its `speech_s` is 0 where there is no answer."""
    amounts = [(name, "f4") for name in Trials._fields[1:]]
    looks = np.zeros((trials, count), [*((norm, "f4", (scorers,)) for norm in NORMS), *amounts, ("handset", "i1")])
    for norm in NORMS:
        looks[norm] = np.nan
    return looks


def as_trials(looks: Array, norm: Norm = "hnorm") -> Trials:
    looks = looks.ravel()
    return Trials(looks[norm], *(looks[name] for name in Trials._fields[1:]))


@lru_cache(maxsize=1)
def _engine(setup: Setup) -> Engine:
    return Engine(load_bundle(setup.bundle), setup.scorers)


def _aligner(setup: Setup) -> Aligner | None:
    if not setup.recogniser:
        return None
    try:
        from speakerd_models.training.align import recognise
    except ModuleNotFoundError:
        raise InputError('this needs pocketsphinx: install speakerd with its extra, pip install ".[words]"') from None
    return recognise


@lru_cache(maxsize=2048)
def _voice(voices: Path, model: int) -> Voice | None:
    return Voice.from_bytes(path.read_bytes()) if (path := voices / str(model)).exists() else None


def _read(setup: Setup, path: Path, seconds: float | None) -> Audio:
    samples, rate = read_audio(path, setup.channel)
    return Audio(samples[: int(seconds * rate)] if seconds else samples, rate)


def _enrol(setup: Setup, voices: Path, models: Sequence[tuple[int, list[Path]]]) -> None:
    engine = _engine(setup)
    audio = (_read(setup, path, setup.enrolment_s) for _, paths in models for path in paths)
    heard = iter(engine.hear(audio, _aligner(setup)))
    for model, paths in models:
        recordings = [next(heard) for _ in paths]
        if any(recording.speech_s for recording in recordings):
            (voices / str(model)).write_bytes(engine.enrol(recordings, least_s=0).to_bytes())


def _look(engine: Engine, streams: Sequence[Stream], tried: Sequence[Sequence[Voice | None]], looks: Array) -> None:
    """Fill in a look for each of each stream's voices."""
    known = [[voice for voice in own if voice and stream.speech_s] for stream, own in zip(streams, tried, strict=True)]
    if not (many := [stream.hearing.heard for stream, own in zip(streams, known, strict=True) if own]):
        return
    rows = np.array(
        [bool(voice and stream.speech_s) for stream, own in zip(streams, tried, strict=True) for voice in own]
    )
    summaries, known = engine.summarise(many), [own for own in known if own]
    results = engine.compare(many, summaries, known, NORMS)
    for norm, trials in zip(NORMS, results, strict=True):
        looks[norm][rows] = trials.scores
    for name in Trials._fields[1:]:
        looks[name][rows] = getattr(results[0], name)
    looks["handset"][rows] = np.repeat(summaries.handsets.argmax(axis=1), list(map(len, known)))


def _test(
    setup: Setup, voices: Path, blocks: Sequence[Sequence[int]], tests: Sequence[tuple[Path, list[list[int]]]]
) -> list[Array]:
    """Each test comes with the models that it meets on each schedule. Return each schedule's looks."""
    engine, last, align = _engine(setup), max(map(max, blocks)), _aligner(setup)
    streams = [engine.load(_read(setup, path, last / BLOCKS_PER_S), align=align) for path, _ in tests]
    tried = [[[_voice(voices, model) for model in models[n]] for _, models in tests] for n in range(len(blocks))]
    looks = [no_looks(sum(map(len, own)), len(due), len(setup.scorers)) for own, due in zip(tried, blocks, strict=True)]
    done = 0
    for block, n, column in sorted((block, n, i) for n, own in enumerate(blocks) for i, block in enumerate(own)):
        while done < block and (ready := [stream for stream in streams if stream.feed.ready]):
            engine.listen(ready)
            done += 1
        _look(engine, streams, tried[n], looks[n][:, column])
    return looks


def _batches[T](jobs: list[T], processes: int) -> list[list[T]]:
    size = min(BATCH, -(-len(jobs) // processes))
    return [jobs[first : first + size] for first in range(0, len(jobs), size)]


def score_trials(trials: TrialSet, setup: Setup, schedules: Sequence[Schedule]) -> list[Array]:
    """For each schedule, [its trials, its seconds] looks. Each test is heard once, whatever it is compared with."""
    _engine.cache_clear()
    rows, paths = list(trials.models.values()), [trials.path(row) for row in trials.tests.values()]
    models = [(model, [trials.path(row) for row in rows[model]]) for model in np.unique(trials.pairs[:, 0]).tolist()]
    tests, orders, met = np.unique(trials.pairs[:, 1]), [], []
    for schedule in schedules:
        pairs = trials.pairs[schedule.chosen]
        orders.append(order := np.argsort(pairs[:, 1], kind="stable"))
        met.append(np.split(pairs[order, 0], pairs[order, 1].searchsorted(tests[1:])))
    jobs = [(paths[test], [own[n].tolist() for own in met]) for n, test in enumerate(tests)]
    blocks = [[int(s * BLOCKS_PER_S) for s in schedule.seconds] for schedule in schedules]
    with tempfile.TemporaryDirectory(prefix="speakerd-") as voices:
        enrol, test = partial(_enrol, setup, Path(voices)), partial(_test, setup, Path(voices), blocks)
        list(run_jobs(enrol, _batches(models, setup.processes), "enrolling", setup.processes))
        found = list(run_jobs(test, _batches(jobs, setup.processes), "scoring", setup.processes))
    _voice.cache_clear()
    return [np.concatenate([own[n] for own in found])[np.argsort(order)] for n, order in enumerate(orders)]
