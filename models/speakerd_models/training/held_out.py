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
from speakerd_models.training.corpus import Recording, by_speaker
from speakerd_models.training.sounds import Sounds

SHARE, FEWEST, MOST = 0.2, 3, 60
SIDE_S = 30


def _occasions(recordings: Sequence[Recording]) -> list[list[Path]]:
    """The files of one sub-folder are taken to be from one sitting, if there are several sub-folders."""
    folders = defaultdict(list)
    for recording in recordings:
        folders[recording.path.parent].append(recording.path)
    return list(folders.values()) if len(folders) > 1 else [[recording.path] for recording in recordings]


def split(
    recordings: Sequence[Recording], share: float = SHARE, most: int = MOST
) -> tuple[list[Recording], list[list[Recording]]]:
    """Return the recordings to train on, and each held-out speaker's.

    Speakers with a second recording are held out first: a test should not come from the enrolment's recording.
    """
    if len(speakers := by_speaker(recordings)) < 2 * FEWEST:
        raise InputError(
            f"training needs at least {2 * FEWEST} speakers, and hundreds to be useful; found {len(speakers)}"
        )
    speakers.sort(key=lambda own: (len({each.path.parent for each in own}) < 2, len(own) < 2))
    held = speakers[: min(max(FEWEST, int(share * len(speakers))), most)]
    names = {own[0].speaker for own in held}
    return [each for each in recordings if each.speaker not in names], held


def sides(recordings: Sequence[Recording], seconds: int = SIDE_S) -> list[Floats]:
    """An enrolment and a test: from different occasions, or else the halves of one."""

    def joined(occasions: Sequence[Sequence[Path]], most: int) -> Floats:
        speech = np.zeros(0, np.float32)
        for path in (path for paths in occasions for path in paths):
            if len(speech) < most:
                speech = np.append(speech, soxr.resample(*read_audio(path), WIDE_RATE)[: most - len(speech)])
        return speech

    occasions, size = _occasions(recordings), seconds * WIDE_RATE
    if len(occasions) > 1:
        return [joined(occasions[::2], size), joined(occasions[1::2], size)]
    return np.array_split(joined(occasions, 2 * size), 2)


def write_trials(speakers: Sequence[Sequence[Recording]], sounds: Sounds, folder: Path) -> None:
    """Impostors are of the same sex, where the sexes are known and each has several speakers."""
    if (folder / "trials.tsv").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    for number, recordings in enumerate(progress(speakers, "making trials", len(speakers))):
        rng = np.random.default_rng(number)
        for (side, speech), handset in product(zip(("model", "test"), sides(recordings), strict=True), HANDSETS):
            rate = rate_of(handset)
            heard = transmit(surround(soxr.resample(speech, WIDE_RATE, rate), rate, sounds, rng), handset, rng)
            soundfile.write(folder / f"{side}-{number}-{handset}.flac", heard.clip(-1, 1), rate)
    owners = {f"{number}-{handset}": number for number, handset in product(range(len(speakers)), HANDSETS)}
    for table, side in (("enroll.tsv", "model"), ("tests.tsv", "test")):
        rows = (f"{name}\t{side}-{name}.flac\t{owner}\n" for name, owner in owners.items())
        (folder / table).write_text(f"{side}\tpath\tspeaker\n" + "".join(rows))
    sexes = [own[0].sex for own in speakers]
    sexes = sexes if min(map(sexes.count, sexes)) > 1 else [""] * len(sexes)
    with whole(folder / "trials.tsv") as out:
        pairs = ((m, t) for m, t in product(owners, owners) if sexes[owners[m]] == sexes[owners[t]])
        rows = (f"{model}\t{test}\t{int(owners[model] == owners[test])}\n" for model, test in pairs)
        out.write_text("model\ttest\ttarget\n" + "".join(rows))
