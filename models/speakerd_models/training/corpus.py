"""The list of recordings to train on."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from speakerd.errors import InputError
from speakerd_models.tables import read_table

AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".sph"}


class Utterance(NamedTuple):
    start_s: float
    end_s: float
    text: str


class Recording(NamedTuple):
    path: Path
    speaker: str
    corpus: str = ""
    utterances: tuple[Utterance, ...] = ()
    sex: str = ""
    language: str = ""


def audio_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = (path for path in folder.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
    return sorted(path for path in found if not path.name.startswith("."))


def by_speaker(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """In an order that is random, and always the same."""
    groups = defaultdict(list)
    for recording in recordings:
        groups[recording.speaker].append(recording)
    return random.Random(0).sample([groups[speaker] for speaker in sorted(groups)], len(groups))


def read_corpus(source: Path, transcripts: Path | None = None) -> list[Recording]:
    """Read a manifest, or a folder with one sub-folder for each speaker."""
    if source.is_dir():
        speakers = sorted(folder for folder in source.iterdir() if folder.is_dir())
        recordings = [Recording(path, folder.name) for folder in speakers for path in audio_files(folder)]
        if not recordings:
            raise InputError(f"{source} holds no audio; it needs one sub-folder of recordings for each speaker")
    else:
        recordings = []
        for row in read_table(source, ["path", "speaker"], ["corpus", "sex", "language"]):
            path = source.parent / row["path"]
            if not path.is_file():
                raise InputError(f"{row['where']}: there is no file {path}")
            speaker = unicodedata.normalize("NFKC", row["speaker"])
            recordings.append(Recording(path, speaker, row["corpus"], (), row["sex"].lower(), row["language"]))
    spoken = _read_transcripts(transcripts) if transcripts else {}
    return [each._replace(utterances=tuple(spoken.get(each.path.resolve(), ()))) for each in recordings]


def _read_transcripts(path: Path) -> dict[Path, list[Utterance]]:
    spoken = defaultdict(list)
    for row in read_table(path, ["path", "start", "end"], ["text"]):
        try:
            utterance = Utterance(float(row["start"]), float(row["end"]), row["text"])
        except ValueError:
            raise InputError(f"{row['where']}: start and end must be seconds, such as 12.5") from None
        spoken[(path.parent / row["path"]).resolve()].append(utterance)
    return spoken
