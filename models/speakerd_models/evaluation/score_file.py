"""The file that `speakerd score` writes."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speakerd.engine.scorers import SCORERS
from speakerd.engine.units import Array
from speakerd_models.evaluation.trials import TrialSet


def write_scores(
    path: Path, trials: TrialSet, seconds: Sequence[float], llrs: Array, scores: Array, scorers: Sequence[str]
) -> None:
    """`llrs` is [trials, seconds] and `scores` [trials, seconds, all scorers]. NaN becomes an empty cell."""
    cells = np.concatenate([llrs[..., None], scores[..., [list(SCORERS).index(name) for name in scorers]]], axis=2)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["model", "test", "seconds", "llr", *scorers])
        for row, lengths in zip(trials.rows, cells, strict=True):
            for length, values in zip(seconds, lengths.tolist(), strict=True):
                numbers = ["" if math.isnan(value) else f"{value:.4f}" for value in values]
                writer.writerow([row["model"], row["test"], f"{length:g}", *numbers])
