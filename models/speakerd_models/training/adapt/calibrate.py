"""`speakerd calibrate`: adapts a bundle's back ends, norms, fusion and thresholds to a site's own calls."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.caution import describe_usual, pair_counts, settled_distances
from speakerd.engine.engine import Engine
from speakerd.engine.scorers import choose
from speakerd.engine.scorers.vectors import Vectors
from speakerd.engine.units import Array, Arrays, Audio
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle, save_bundle
from speakerd_models.evaluation.calibration import SECONDS, Measured, fit_fusion, measure, pooled, some, with_thresholds
from speakerd_models.evaluation.cross_validation import Validated, judge
from speakerd_models.evaluation.metrics import cllr, eer
from speakerd_models.evaluation.scoring import Setup
from speakerd_models.evaluation.trials import TrialSet, pair_up
from speakerd_models.jobs import run_jobs
from speakerd_models.training.adapt.back_end import adapted
from speakerd_models.training.adapt.derived import copy_of
from speakerd_models.training.corpus import Recording, audio_files, by_speaker, read_corpus
from speakerd_models.training.impostors import describe_impostors

FEWEST_SPEAKERS, MOST_CALLS, MOST_CALLS_EACH = 16, 400, 6
CALL_S, IMPOSTOR_S, LEAST_SPEECH_S = 30, 12, 5
MOST_IMPOSTORS, MOST_IMPOSTOR_TRIALS = 80, 4_000
FEWEST_TARGETS = 20  # in each half, for the fusion's weights to be fitted anew
PRIOR_TARGETS = 3.0  # the old weights pull with a ridge of this over the number of target trials


class Call(NamedTuple):
    recording: Recording
    raw: Arrays  # for each embedding scorer
    impostor: Arrays
    speech_s: float
    pairs: Array  # of phones


class Figures(NamedTuple):
    """None where there are no two calls by one speaker to measure it on."""

    impostors_accepted: float
    owners_accepted: float | None
    eer: float | None
    cllr: float | None


class Calibrated(NamedTuple):
    bundle: Bundle
    calls: int
    speakers: int
    before: Figures
    after: Figures


def read_calls(source: Path) -> list[Recording]:
    """A manifest; or a folder in which each sub-folder is one speaker, and so is each loose file."""
    if not source.is_dir():
        return read_corpus(source)
    return [Recording(path, path.relative_to(source).parts[0]) for path in audio_files(source)]


@lru_cache(maxsize=1)
def _engine(setup: Setup) -> Engine:
    return Engine(load_bundle(setup.bundle), setup.scorers)


def _listen(setup: Setup, recording: Recording) -> Call | None:
    engine, (samples, rate) = _engine(setup), read_audio(recording.path, setup.channel)
    whole, start = engine.hear(Audio(samples[: seconds * rate], rate) for seconds in (CALL_S, IMPOSTOR_S))
    if whole.speech_s < LEAST_SPEECH_S:
        return None
    raw = {name: each.raw([(whole,)])[0] for name, each in engine.scorers.items() if isinstance(each, Vectors)}
    impostor = describe_impostors(engine.bundle, [start if start.speech_s >= 2 else whole])
    return Call(recording, raw, impostor, whole.speech_s, pair_counts([whole]))


def _adapt(base: Bundle, calls: Sequence[Call]) -> Bundle:
    bundle, speakers = copy_of(base), np.array([call.recording.speaker for call in calls])
    for name in calls[0].raw:
        bundle.arrays[name] = adapted(base.arrays[name], np.array([call.raw[name] for call in calls]), speakers)
    raw, speech_s = np.array([call.raw["embedding"] for call in calls]), np.array([call.speech_s for call in calls])
    distances = settled_distances(bundle.arrays["embedding"], raw, speech_s)
    bundle.arrays["usual"] = describe_usual(np.sum([call.pairs for call in calls], axis=0), distances)
    own = list({call.recording.speaker: call.impostor for call in calls}.values())[:MOST_IMPOSTORS]
    old = base.arrays["impostors"]
    bundle.arrays["impostors"] = {key: np.concatenate([old[key], *(each[key] for each in own)]) for key in old}
    return bundle


def _trials(calls: Sequence[Call]) -> TrialSet:
    """Each call against each other, but for those that are known to be of the other sex."""
    speakers, sexes = (np.array([getattr(call.recording, key) for call in calls]) for key in ("speaker", "sex"))
    alike = (sexes[:, None] == sexes) | (sexes == "") | (sexes == "")[:, None]
    pairs = np.argwhere(alike & ~np.eye(len(calls), dtype=bool))
    same = speakers[pairs[:, 0]] == speakers[pairs[:, 1]]
    rows = [{"path": str(call.recording.path.absolute()), "speaker": call.recording.speaker} for call in calls]
    return pair_up(Path(), rows, rows, pairs[same | some(~same, MOST_IMPOSTOR_TRIALS)])


def _fit(measured: Measured, prior: Arrays) -> Arrays:
    if (targets := int(measured.targets.sum())) < FEWEST_TARGETS:
        return with_thresholds(prior, measured)
    return fit_fusion(measured, prior=prior, ridge=PRIOR_TARGETS / targets)


def _figures(halves: Sequence[Measured], judged: Sequence[Validated]) -> Figures:
    both = pooled(halves)
    llrs: Array = np.concatenate([each.llrs[:, SECONDS.index(10)] for each in judged])
    accepted, owners = np.concatenate([each.accepted[:, -1] for each in judged]), both.targets[both.followed]
    if not owners.any():
        return Figures(accepted.mean(), None, None, None)
    return Figures(accepted[~owners].mean(), accepted[owners].mean(), eer(llrs, both.targets), cllr(llrs, both.targets))


def calibrate(folder: Path, recordings: Sequence[Recording], channel: int | None, processes: int) -> Calibrated:
    """Each half of the speakers is judged by what was fitted on the other. The bundle is fitted on them all."""
    base = load_bundle(folder)
    setup, prior = Setup(folder, choose(base), processes, channel, enrolment_s=CALL_S), base.arrays["fusion"]
    chosen = [each for own in by_speaker(recordings) for each in own[:MOST_CALLS_EACH]][:MOST_CALLS]
    calls = [call for call in run_jobs(partial(_listen, setup), chosen, "listening", processes) if call]
    speakers = sorted(dict.fromkeys((c.recording.sex, c.recording.speaker) for c in calls), key=lambda each: each[0])
    if len(speakers) < FEWEST_SPEAKERS:
        raise InputError(
            f"calibration needs {FEWEST_SPEAKERS} different people with {LEAST_SPEECH_S} s of speech in their call's "
            f"first {CALL_S} s, and 100 to be good; found {len(speakers)}"
        )
    first = {speaker for _, speaker in speakers[::2]}
    halves = [[call for call in calls if (call.recording.speaker in first) == side] for side in (True, False)]
    before, after = [], []
    with tempfile.TemporaryDirectory(prefix="speakerd-") as scratch:
        for own, other in (halves, halves[::-1]):
            save_bundle(_adapt(base, other), half := Path(scratch) / "half", {}, [])
            before.append(measure(trials := _trials(own), setup, Path(scratch)))
            after.append(measure(trials, setup._replace(bundle=half), Path(scratch)))
    bundle = _adapt(base, calls)
    bundle.arrays["fusion"] = _fit(pooled(after), prior)
    return Calibrated(
        *(bundle, len(calls), len(speakers)),
        _figures(before, [judge(own, prior) for own in before]),
        _figures(after, [judge(own, _fit(other, prior)) for own, other in (after, after[::-1])]),
    )
