"""The file that `speakerd score` writes and `speakerd report` reads."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from speakerd.engine.units import Array
from speakerd.errors import InputError
from speakerd_models.evaluation.trials import TrialSet
from speakerd_models.tables import find_header, read_lines, split_rows

Scores = dict[str, dict[float, Array]]  # by system and then seconds, a score for each trial
WHOLE = math.inf  # the seconds of a score that does not say


def write_scores(path: Path, trials: TrialSet, seconds: Sequence[float], systems: Mapping[str, Array]) -> None:
    """Each system has [trials, seconds] scores. NaN becomes an empty cell."""
    cells = np.stack(list(systems.values()), axis=2)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["model", "test", "seconds", *systems])
        for row, lengths in zip(trials.rows, cells, strict=True):
            for length, values in zip(seconds, lengths.tolist(), strict=True):
                numbers = ["" if math.isnan(value) else f"{value:.4f}" for value in values]
                writer.writerow([row["model"], row["test"], f"{length:g}", *numbers])


def _headless(lines: Sequence[str], places: Mapping[tuple[str, str], int]) -> Iterator[tuple[int, list[str]]]:
    """Kaldi's `MODEL TEST SCORE`, or VoxCeleb's `SCORE MODEL TEST`."""
    for number, line in enumerate(lines, 1):
        if cells := line.split():
            yield number, cells[1:] + cells[:1] if tuple(cells[1:]) in places else cells


def read_scores(path: Path, places: Mapping[tuple[str, str], int]) -> Scores:
    """The file must score each trial once at each of its lengths."""
    lines = read_lines(path)
    if header := find_header(lines, ["model", "test"]):
        names, rows = header.names, split_rows(lines, header)
    else:
        names, rows = ["model", "test", "score"], _headless(lines, places)
    model, test, length = (names.index(name) if name in names else None for name in ("model", "test", "seconds"))
    assert model is not None
    assert test is not None
    columns = [i for i, name in enumerate(names) if name and i not in (model, test, length)]
    tables: dict[float, list[list[float] | None]] = {}
    for number, cells in rows:
        cells += [""] * (len(names) - len(cells))
        if (place := places.get((cells[model], cells[test]))) is None:
            raise InputError(f"{path}, line {number}: {cells[model]} {cells[test]} is not among the trials")
        try:
            seconds = WHOLE if length is None else float(cells[length])
            values = [float(cells[i] or "nan") for i in columns]
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}; numbers are written as in -1.5") from None
        table = tables.get(seconds) or tables.setdefault(seconds, [None] * len(places))
        if table[place] is not None:
            raise InputError(f"{path}, line {number}: {cells[model]} {cells[test]} is scored twice")
        table[place] = values
    if not tables or not columns:
        raise InputError(f"{path} holds no scores")
    for table in tables.values():
        if missing := table.count(None):
            raise InputError(
                f"{path} lacks {missing} of the trials, such as {' '.join(list(places)[table.index(None)])}"
            )
    arrays = {seconds: np.array(tables[seconds]) for seconds in sorted(tables)}
    return {names[i]: {seconds: array[:, n] for seconds, array in arrays.items()} for n, i in enumerate(columns)}
