"""`speakerd pretrained`: adds a speaker model, with a back end and a fusion fitted through simulated lines."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import soxr

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.scorers import choose
from speakerd.engine.scorers.pretrained import Pretrained
from speakerd.engine.speaker_model import SpeakerModel
from speakerd.engine.units import HANDSETS, WIDE_RATE, Array, Audio
from speakerd.errors import InputError
from speakerd_models.bundle import load_bundle, save_bundle
from speakerd_models.evaluation.calibration import Measured, measure
from speakerd_models.evaluation.scoring import Setup
from speakerd_models.evaluation.trials import read_trials
from speakerd_models.jobs import run_jobs
from speakerd_models.training import held_out
from speakerd_models.training.adapt.back_end import adapted, blank
from speakerd_models.training.adapt.derived import copy_of
from speakerd_models.training.borrowed_fusion import widened
from speakerd_models.training.channels import rate_of, surround, transmit
from speakerd_models.training.corpus import Recording, by_speaker
from speakerd_models.training.sounds import Sounds

NAME = Pretrained.kind
FEWEST_SPEAKERS, MOST_SPEAKERS = 8, 300
HELD_SHARE, MOST_HELD = 0.4, 30
PIECES, MOST_PIECES_EACH, PIECE_S = 1_500, 24, 7
BUILT_IN_FUSION = "built_in_fusion"  # kept, for when another model takes this one's place


@lru_cache(maxsize=1)
def _engine(bundle: Path) -> Engine:
    return Engine(load_bundle(bundle), [NAME])


def _embed(bundle: Path, count: int, job: tuple[int, list[Recording]]) -> Array:
    """Pieces from all over one speaker's recordings, each through a line of its own."""
    rng, engine, pieces = np.random.default_rng(job[0]), _engine(bundle), []
    sides, size = held_out.sides(job[1], 2 * held_out.SIDE_S), PIECE_S * WIDE_RATE
    for number in range(count):
        speech, handset = sides[number % len(sides)], HANDSETS[rng.integers(len(HANDSETS))]
        start, rate = rng.integers(max(1, len(speech) - size)), rate_of(handset)
        piece = soxr.resample(speech[start : start + size], WIDE_RATE, rate)
        pieces.append(Audio(transmit(surround(piece, rate, Sounds(), rng), handset, rng), rate))
    scorer = engine.scorers[NAME]
    assert isinstance(scorer, Pretrained)
    return scorer.raw([(heard,) for heard in engine.hear(pieces)])


def with_back_end(
    base: Bundle, model: bytes, speakers: Sequence[list[Recording]], work: Path, processes: int
) -> Bundle:
    bundle = copy_of(base)
    bundle.networks[NAME], bundle.arrays[NAME] = model, blank(SpeakerModel(model).width)
    save_bundle(bundle, work / "blank", {}, [])
    count = min(MOST_PIECES_EACH, PIECES // len(speakers))
    jobs = list(enumerate(speakers))
    raw = np.vstack(list(run_jobs(partial(_embed, work / "blank", count), jobs, "fitting the back end", processes)))
    bundle.arrays[NAME] = adapted(bundle.arrays[NAME], raw, np.repeat(np.arange(len(speakers)), count))
    if not len(bundle.arrays[NAME]["cohort"]):
        raise InputError("too little speech was found; each speaker needs some seconds of it, and a minute is better")
    return bundle


def add_pretrained(
    base: Bundle, model: bytes, recordings: Sequence[Recording], processes: int
) -> tuple[Bundle, Measured]:
    """Return the new bundle, and the scores of the speakers that its back end did not see."""
    if (count := len(by_speaker(recordings))) < FEWEST_SPEAKERS:
        raise InputError(f"fitting needs at least {FEWEST_SPEAKERS} speakers, and 70 to be good; found {count}")
    kept, held = held_out.split(recordings, HELD_SHARE, MOST_HELD)
    with tempfile.TemporaryDirectory(prefix="speakerd-") as folder:
        work = Path(folder)
        bundle = with_back_end(base, model, by_speaker(kept)[:MOST_SPEAKERS], work, processes)
        save_bundle(bundle, work / "fitted", {}, [])
        held_out.write_trials(held, Sounds(), work / "trials")
        setup = Setup(work / "fitted", choose(bundle, [NAME]), processes)
        measured = measure(read_trials(work / "trials"), setup, work / "scores")
    built_in = bundle.arrays.setdefault(BUILT_IN_FUSION, base.arrays["fusion"])
    bundle.arrays["fusion"] = widened(built_in, measured, NAME)
    return bundle, measured
