"""Everyone enrolled, as the engine sees them: embeddings to shortlist by, and whole voices on demand."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from speakerd.engine.units import Floats
from speakerd.engine.voice import Voice


class Index:
    """Names and their unit vectors. A change takes constant time, on average."""

    def __init__(self, entries: Iterable[tuple[str, Floats]] = ()) -> None:
        self._names: list[str] = []
        self._rows: dict[str, int] = {}
        self._vectors = np.zeros((0, 0), np.float32)
        for name, vector in entries:
            self.put(name, vector)

    def __len__(self) -> int:
        return len(self._names)

    def put(self, name: str, vector: Floats) -> None:
        if (row := self._rows.setdefault(name, len(self))) == len(self):
            self._names.append(name)
        if row == len(self._vectors):
            self._vectors = np.resize(self._vectors, (row + row // 4 + 16, len(vector)))
        self._vectors[row] = vector

    def drop(self, name: str) -> None:
        if (row := self._rows.pop(name, None)) is not None and (last := self._names.pop()) != name:
            self._names[row], self._rows[last], self._vectors[row] = last, row, self._vectors[len(self)]

    def closest(self, vectors: Floats, size: int) -> list[list[tuple[str, float]]]:
        """For each row, up to `size` names with their cosines, the closest first."""
        found: list[list[tuple[str, float]]] = [[] for _ in vectors]
        if len(self):
            cosines, rows = vectors @ self._vectors[: len(self)].T, np.arange(len(vectors))
            for _ in range(min(size, len(self))):
                best = cosines.argmax(axis=1)
                for own, column, cosine in zip(found, best.tolist(), cosines[rows, best].tolist(), strict=True):
                    own.append((self._names[column], cosine))
                cosines[rows, best] = -np.inf
        return found


class Roster:
    """This one holds all its voices in memory. `watchlists` names the lists of each speaker who is on any."""

    def __init__(self, voices: Mapping[str, Voice], watchlists: Mapping[str, list[str]] | None = None) -> None:
        self._voices, self.watchlists = voices, dict(watchlists or {})

    def voice(self, name: str) -> Voice | None:
        return self._voices.get(name)

    def vectors(self, listed_only: bool) -> Iterable[tuple[str, Floats]]:
        return ((name, self._voices[name].vector) for name in (self.watchlists if listed_only else self._voices))

    @cached_property
    def everyone(self) -> Index:
        return Index(self.vectors(listed_only=False))

    @cached_property
    def watched(self) -> Index:
        return Index(self.vectors(listed_only=True))
