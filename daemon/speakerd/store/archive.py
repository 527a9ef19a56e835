"""Exported speakers: a ZIP file of WAV recordings, listed in speakers.json."""

import io
import json
import os
import wave
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from speakerd.errors import InputError
from speakerd.store.records import Recording

FORMAT = 1
INDEX = "speakers.json"
LARGEST_MEMBER = 32 << 20


class Enrolment(NamedTuple):
    name: str
    recordings: list[Recording]
    watchlists: list[str]
    expires: float | None


def write_archive(path: Path, enrolments: Iterable[Enrolment]) -> int:
    """Write a new file that only its owner can read, and return the number of speakers in it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    speakers: list[dict[str, object]] = []
    try:
        with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for enrolment in enrolments:
                recordings = enrolment.recordings
                members = [f"{len(speakers) + 1}/{number + 1}.wav" for number in range(len(recordings))]
                for member, recording in zip(members, recordings, strict=True):
                    archive.writestr(member, _wav(recording))
                speakers.append(enrolment._asdict() | {"recordings": members})
            archive.writestr(INDEX, json.dumps({"format": FORMAT, "speakers": speakers}, indent=2, ensure_ascii=False))
    except BaseException:
        path.unlink()
        raise
    return len(speakers)


def read_archive(path: Path) -> Iterator[Enrolment]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > LARGEST_MEMBER for member in archive.infolist()):
                raise ValueError(f"a member is larger than {LARGEST_MEMBER >> 20} MB")
            index = json.loads(archive.read(INDEX))
            if index["format"] > FORMAT:
                raise InputError(f"{path} has format {index['format']}, from a newer speakerd; this one reads {FORMAT}")
            for speaker in index["speakers"]:
                recordings = [_recording(archive.read(member)) for member in speaker["recordings"]]
                yield Enrolment(speaker["name"], recordings, speaker["watchlists"], speaker.get("expires"))
    except (zipfile.BadZipFile, zlib.error, wave.Error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a speakerd export, or is damaged: {error}") from None


def _wav(recording: Recording) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, recording.rate, 0, "NONE", ""))
        out.writeframes(recording.pcm)
    return file.getvalue()


def _recording(wav: bytes) -> Recording:
    with wave.open(io.BytesIO(wav)) as source:
        if (source.getnchannels(), source.getsampwidth()) != (1, 2):
            raise ValueError("a recording is not 16-bit mono")
        return Recording(source.getframerate(), source.readframes(source.getnframes()))
