"""A trial set: a folder with enroll.tsv, tests.tsv and trials.tsv."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speakerd.engine.units import Array
from speakerd.errors import InputError
from speakerd_models.tables import Row, read_table

TARGET_WORDS = {"1": True, "target": True, "true": True, "0": False, "nontarget": False, "false": False}


@dataclass(frozen=True)
class TrialSet:
    folder: Path
    models: dict[str, list[Row]]  # the rows of one model are one enrolment
    tests: dict[str, Row]
    rows: list[Row]
    pairs: Array  # for each row, the positions of its model and its test

    def path(self, row: Row) -> Path:
        return self.folder / row["path"]

    def where(self, kept: Array) -> TrialSet:
        return replace(self, rows=[self.rows[n] for n in np.flatnonzero(kept)], pairs=self.pairs[kept])

    def targets(self) -> Array:
        for row in self.rows:
            if row["target"].lower() not in TARGET_WORDS:
                raise InputError(f"{row['where']}: target must be 1 or 0, not {row['target']!r}")
        return np.array([TARGET_WORDS[row["target"].lower()] for row in self.rows])

    def about(self, column: str) -> tuple[Array, Array]:
        """For each trial, a column of its model and of its test."""
        models = np.array([rows[0][column] for rows in self.models.values()])
        return models[self.pairs[:, 0]], np.array([row[column] for row in self.tests.values()])[self.pairs[:, 1]]


def pair_up(folder: Path, models: Sequence[Row], tests: Sequence[Row], pairs: Array) -> TrialSet:
    """Trials between these positions. Each row has `path` and `speaker`."""
    rows = [{"target": str(int(models[m]["speaker"] == tests[t]["speaker"]))} for m, t in pairs.tolist()]
    numbered = {str(n): [row] for n, row in enumerate(models)}, {str(n): row for n, row in enumerate(tests)}
    return TrialSet(folder, *numbered, rows, pairs)


def read_trials(folder: Path, with_audio: bool = True) -> TrialSet:
    facts = ["speaker", "sex", "channel"]
    models: dict[str, list[Row]] = {}
    tests: dict[str, Row] = {}
    for row in read_table(folder / "enroll.tsv", ["model", "path"], facts):
        models.setdefault(row["model"], []).append(row)
    for row in read_table(folder / "tests.tsv", ["test", "path"], facts):
        if tests.setdefault(row["test"], row)["path"] != row["path"]:
            raise InputError(f"{row['where']}: the test {row['test']!r} is listed twice, with different files")
    for row in (*tests.values(), *(row for rows in models.values() for row in rows)):
        if with_audio and not (folder / row["path"]).is_file():
            raise InputError(f"{row['where']}: there is no file {folder / row['path']}")
    rows = read_table(folder / "trials.tsv", ["model", "test"], ["target", "condition"])
    places = {"model": {name: i for i, name in enumerate(models)}, "test": {name: i for i, name in enumerate(tests)}}
    for row in rows:
        for kind, known in places.items():
            if row[kind] not in known:
                raise InputError(f"{row['where']}: the {kind} {row[kind]!r} is not listed with a file")
    pairs = np.array([[known[row[kind]] for kind, known in places.items()] for row in rows])
    return TrialSet(folder, models, tests, rows, pairs)
