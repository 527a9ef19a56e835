"""A pretrained speaker model as a scorer. It hears only the blocks that hold speech, a few seconds at a time.

Which blocks it hears depends on the amount of speech alone, so the result does not depend on who is claimed, or when.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import Blocks
from speakerd.engine.scorers.vectors import Vectors, unit_rows
from speakerd.engine.speaker_model import SpeakerModel
from speakerd.engine.units import BLOCKS_PER_S, Floats

# All in blocks of speech.
FIRST = 6  # a first answer, which the first whole chunk replaces
CHUNK, ENROLMENT_CHUNK = 15, 40
WHOLLY_HEARD = 2 * CHUNK  # more speech than this seldom changes a decision
SAMPLED_EVERY = 8 * CHUNK
# A chunk counts from this much later, so that the other streams need not wait for the model.
LAG, SAMPLE_LAG = 2, 12


class _Chunk(NamedTuple):
    first: int
    counts_from: int
    vector: Future[Floats]


type _Job = tuple[list[Floats], Future[Floats]]


class _Ear:
    def __init__(self, origin: int) -> None:
        self.origin = origin  # the block from which the schedule is counted
        self.waiting: list[Floats] = []
        self.chunks: list[_Chunk] = []


class Pretrained(Vectors):
    kind = "pretrained"

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        super().__init__(bundle, name)
        self._model = SpeakerModel(bundle.networks[self.name])
        self._live = ThreadPoolExecutor(1, "pretrained")
        self._urgent, self._sampled = deque[_Job](), deque[_Job]()

    def _embed(self, blocks: Sequence[Floats]) -> Floats:
        vector = self._model.embed(np.concatenate(blocks), len(blocks[0]) * BLOCKS_PER_S)
        return unit_rows(np.nan_to_num(vector[None]))[0] * len(blocks)

    def _work(self) -> None:
        blocks, vector = (self._urgent or self._sampled).popleft()
        try:
            vector.set_result(self._embed(blocks))
        except Exception as error:
            vector.set_exception(error)

    def _submit(self, heard: Evidence, ear: _Ear) -> None:
        end, vector, lag = heard.blocks.end, Future[Floats](), 0
        if heard.horizon:
            queue, lag = (self._urgent, LAG) if end - ear.origin <= WHOLLY_HEARD else (self._sampled, SAMPLE_LAG)
            queue.append((list(ear.waiting), vector))
            self._live.submit(self._work)
        else:  # an enrolment must not stand in the calls' queue
            vector.set_result(self._embed(ear.waiting))
        ear.chunks = [chunk for chunk in ear.chunks if chunk.first >= heard.blocks.first]
        ear.chunks.append(_Chunk(end - len(ear.waiting), end + lag, vector))

    def fold(self, many: Sequence[Evidence], blocks: Blocks) -> None:
        for heard, samples in zip(many, blocks.samples, strict=True):
            ear = heard.states.get(self.name)
            if not ear or ear.origin < heard.changed_at:
                ear = heard.states[self.name] = _Ear(heard.blocks.end - 1)
            count = heard.blocks.end - ear.origin
            if heard.horizon and count > WHOLLY_HEARD and (WHOLLY_HEARD - count) % SAMPLED_EVERY >= CHUNK:
                continue
            ear.waiting.append(samples.copy())
            if len(ear.waiting) == (CHUNK if heard.horizon else ENROLMENT_CHUNK):
                self._submit(heard, ear)
                ear.waiting.clear()
            elif heard.horizon and count == FIRST:
                self._submit(heard, ear)

    def _vectors(self, heard: Evidence) -> list[Floats]:
        if not (ear := heard.states.get(self.name)):
            return []
        if not heard.horizon and len(ear.waiting) >= FIRST:
            self._submit(heard, ear)
            ear.waiting.clear()
        first, end = heard.blocks.first, heard.blocks.end
        counted = {each.first: each for each in ear.chunks if first <= each.first and each.counts_from <= end}
        return [chunk.vector.result() for chunk in counted.values()]

    def raw(self, groups: Sequence[Sequence[Evidence]]) -> Floats:
        nothing = np.zeros(self._model.width, np.float32)
        return unit_rows(np.array([sum((v for heard in own for v in self._vectors(heard)), nothing) for own in groups]))
