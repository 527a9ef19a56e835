"""The speech that is enrolled and played."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soxr

from speakerd.engine.units import NARROW_RATE, Floats
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.demo import CLIPS

ENROLMENT_S, LEAST_PLAYED_S = 30, 5


def read_callers(files: Sequence[Path]) -> list[list[Floats]]:
    """For each file its start and the rest, at 8 kHz. With no files, the demo's voice."""
    audio = [soxr.resample(*read_audio(path), NARROW_RATE) for path in files or (CLIPS["enrolment"], CLIPS["owner"])]
    sides = [np.split(samples, [ENROLMENT_S * NARROW_RATE]) for samples in audio] if files else [audio]
    for path, (_, rest) in zip(files, sides, strict=False):
        if len(rest) < LEAST_PLAYED_S * NARROW_RATE:
            raise InputError(f"{path}: a caller needs {ENROLMENT_S + LEAST_PLAYED_S} s or more")
    return sides
