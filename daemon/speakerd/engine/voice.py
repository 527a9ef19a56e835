"""An enrolled speaker, as the engine sees one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from speakerd.engine.units import Array, Arrays, Floats


@dataclass(eq=False, frozen=True)
class Voice:
    models: dict[str, Arrays]  # by scorer
    norms: Floats
    speech_s: float
    handsets: Floats  # posteriors

    @property
    def vector(self) -> Floats:
        return self.models["embedding"]["vector"]

    def flatten(self) -> Arrays:
        models = {f"{scorer}.{name}": array for scorer, model in self.models.items() for name, array in model.items()}
        return models | {"norms": self.norms, "speech_s": np.array(self.speech_s), "handsets": self.handsets}

    @classmethod
    def unflatten(cls, arrays: Mapping[str, Array]) -> "Voice":
        models: dict[str, Arrays] = {}
        for key in arrays:
            scorer, _, name = key.partition(".")
            if name:
                models.setdefault(scorer, {})[name] = arrays[key]
        return cls(models, arrays["norms"], float(arrays["speech_s"]), arrays["handsets"])


class Roster:
    """Everyone enrolled, at one moment. Only their embeddings need be in memory; `voice` fetches the rest."""

    def __init__(
        self,
        vectors: Mapping[str, Floats],
        voice: Callable[[str], Voice | None],
        watchlists: Mapping[str, list[str]] | None = None,
    ) -> None:
        self._names = list(vectors)
        self._vectors = np.array(list(vectors.values()))
        self.voice = voice
        self.watchlists = watchlists or {}  # the lists of each speaker who is on any
        listed = {name: vectors[name] for name in self.watchlists if name in vectors}
        self.watched = Roster(listed, voice) if listed else None

    def __len__(self) -> int:
        return len(self._names)

    def shortlists(self, vectors: Floats, size: int) -> list[list[str]]:
        """For each row, those who are closest by embedding."""
        if len(self) <= size:
            return [self._names] * len(vectors)
        closest = np.argpartition(vectors @ self._vectors.T, -size, axis=1)[:, -size:]
        return [[self._names[i] for i in row] for row in closest.tolist()]
