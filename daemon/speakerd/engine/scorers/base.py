"""What a scorer does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import Blocks
from speakerd.engine.tape import Tape
from speakerd.engine.units import Arrays, Floats


class Scorer(ABC):
    kind: ClassVar[str]
    borrows: ClassVar[str | None] = None  # the part of the bundle that it uses, if it has none of its own
    normed: ClassVar[bool] = True  # by ZNORM or HNORM

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        self.name = name or self.kind
        self.arrays = bundle.arrays[self.borrows or self.name]

    def fold(self, many: Sequence[Evidence], blocks: Blocks) -> None:  # noqa: B027
        """Keep what is needed of a new block from each stream, beyond the features and tokens."""

    @abstractmethod
    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        """Make a speaker's model."""

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        """Do the work that is the same for every speaker, such as scoring a cohort. One row a stream."""
        return np.zeros((len(many), 0), np.float32)

    @abstractmethod
    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        """Higher for the same voice; NaN for no answer. `memo` is kept between calls for one stream and model."""
