"""A trial set made from speakers who are kept out of training, for when the user has none."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speakerd.engine.units import HANDSETS, WIDE_RATE, Floats
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.jobs import progress, whole
from speakerd_models.training.channels import rate_of, surround, transmit
from speakerd_models.training.corpus import Recording
from speakerd_models.training.sounds import Sounds

SHARE, FEWEST, MOST = 0.2, 3, 60
SIDE_S = 30


def split(recordings: Sequence[Recording]) -> tuple[list[Recording], list[list[Path]]]:
    """Return the recordings to train on, and each held-out speaker's files.

    Speakers with a second recording are held out first: a test should not come from the enrolment's recording.
    """
    files = defaultdict(list)
    for recording in recordings:
        files[recording.speaker].append(recording.path)
    if len(files) < 2 * FEWEST:
        raise InputError(
            f"training needs at least {2 * FEWEST} speakers, and hundreds to be useful; found {len(files)}"
        )
    shuffled = np.random.default_rng(0).permutation(sorted(files)).tolist()
    held = sorted(shuffled, key=lambda speaker: len(files[speaker]) < 2)[
        : min(max(FEWEST, int(SHARE * len(files))), MOST)
    ]
    return [each for each in recordings if each.speaker not in held], [files[speaker] for speaker in held]


def _sides(paths: Sequence[Path]) -> list[Floats]:
    """An enrolment and a test: from different recordings, or else the halves of one."""

    def joined(part: Sequence[Path]) -> Floats:
        return np.concatenate([soxr.resample(*read_audio(path), WIDE_RATE) for path in part[:SIDE_S]])

    sides = [joined(paths[::2]), joined(paths[1::2])] if len(paths) > 1 else np.array_split(joined(paths), 2)
    return [side[: SIDE_S * WIDE_RATE] for side in sides]


def write_trials(speakers: Sequence[Sequence[Path]], sounds: Sounds, folder: Path) -> None:
    if (folder / "trials.tsv").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    for number, paths in enumerate(progress(speakers, "making trials", len(speakers))):
        rng = np.random.default_rng(number)
        for (side, speech), handset in product(zip(("model", "test"), _sides(paths), strict=True), HANDSETS):
            rate = rate_of(handset)
            heard = transmit(surround(soxr.resample(speech, WIDE_RATE, rate), rate, sounds, rng), handset, rng)
            soundfile.write(folder / f"{side}-{number}-{handset}.flac", heard.clip(-1, 1), rate)
    owners = {f"{number}-{handset}": number for number, handset in product(range(len(speakers)), HANDSETS)}
    for table, side in (("enroll.tsv", "model"), ("tests.tsv", "test")):
        rows = (f"{name}\t{side}-{name}.flac\t{owner}\n" for name, owner in owners.items())
        (folder / table).write_text(f"{side}\tpath\tspeaker\n" + "".join(rows))
    with whole(folder / "trials.tsv") as out:
        rows = (f"{model}\t{test}\t{int(owners[model] == owners[test])}\n" for model, test in product(owners, owners))
        out.write_text("model\ttest\ttarget\n" + "".join(rows))
