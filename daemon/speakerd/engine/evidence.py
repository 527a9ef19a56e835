"""What has been heard of one voice, back to the horizon."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numba import njit

from speakerd.engine.units import FRAMES_PER_S, HANDSETS, Array, Arrays, Floats

_NOTHING = np.zeros(0)


@njit(cache=True, nogil=True)
def _column_means(rows: Floats, count: int) -> Floats:
    means = np.zeros(rows.shape[1], np.float32)
    for row in rows:
        for column in range(len(means)):
            means[column] += row[column]
    return means / np.float32(count)


class Tape:
    """Rows numbered from the start of a stream, of which the oldest can be forgotten."""

    __slots__ = ("_base", "_buffer", "end", "first")

    def __init__(self) -> None:
        self._buffer: Array = _NOTHING
        self._base = self.first = self.end = 0

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def rows(self) -> Array:
        return self._buffer[self.first - self._base : self.end - self._base]

    def since(self, index: int) -> Array:
        return self._buffer[(index if index > self.first else self.first) - self._base : self.end - self._base]

    def append(self, rows: Array) -> None:
        if not (count := len(rows)):
            return
        if (start := self.end - self._base) + count > len(self._buffer):
            start = len(self)
            buffer = np.empty((start + start // 8 + 8 * min(count, 32) + count, *rows.shape[1:]), rows.dtype)
            if start:
                buffer[:start] = self.rows
            self._buffer, self._base = buffer, self.first
        self._buffer[start : start + count] = rows
        self.end += count

    def forget_before(self, index: int) -> None:
        self.first = max(self.first, index)
        self.end = max(self.end, index)

    def unseen(self, source: Tape) -> Array:
        """For a tape with one row for each of `source`: the source rows that it lacks."""
        if source.first > self.first:
            self.forget_before(source.first)
        return source._buffer[self.end - source._base : source.end - source._base]


class Evidence:
    def __init__(self, horizon_blocks: int | None = None) -> None:
        self.horizon = horizon_blocks
        self.changed_at = 0  # the block at which another voice was last noticed
        self.features = Tape()  # int8, a row for each speech frame
        self.blocks = Tape()  # (first frame, end frame) of each block that holds speech
        self.tokens = Tape()  # in the tokenizer's columns
        self.handsets = Tape()  # the summed logits of each block
        self.tapes: defaultdict[str, Tape] = defaultdict(Tape)  # what scorers derive, whoever is claimed
        self.states: dict[str, Any] = {}  # what scorers carry from block to block
        self.memos: dict[Hashable, dict[str, Tape]] = {}  # for each voice being compared, a tape for each scorer

    def add_block(self, features: Array, tokens: Array, handset: Floats) -> None:
        first = self.features.end
        self.features.append(features)
        self.blocks.append(np.array([[first, self.features.end]], np.int64))
        self.tokens.append(tokens)
        self.handsets.append(handset[None])
        if self.horizon and len(self.blocks) > self.horizon:
            self.forget_before(self.blocks.end - self.horizon)

    def forget_before(self, block: int) -> None:
        self.blocks.forget_before(block)
        self.handsets.forget_before(block)
        self.features.forget_before(int(self.blocks.rows[0, 0]))
        if len(self.tokens):
            self.tokens.forget_before(self.tokens.first + int(self.tokens.rows[:, 1].searchsorted(self.features.first)))

    @property
    def speech_s(self) -> float:
        return len(self.features) / FRAMES_PER_S

    def handset_logits(self) -> Array:
        if not len(self.features):
            return np.zeros(len(HANDSETS), np.float32)
        return _column_means(self.handsets.rows, len(self.features))


_STORED = ("features", "blocks", "tokens")
_DERIVED = "tape of "


def pack(many: Sequence[Evidence], derived: Sequence[str] = ()) -> Arrays:
    """The frames and tokens of evidence that has forgotten nothing, for a bundle.

    `derived` names scorers' tapes, with a row for each frame, that take long to make again.
    """
    arrays = {name: np.concatenate([getattr(heard, name).rows for heard in many]) for name in _STORED}
    arrays |= {_DERIVED + name: np.concatenate([heard.tapes[name].rows for heard in many]) for name in derived}
    return arrays | {"counts": np.array([[len(getattr(heard, name)) for name in _STORED] for heard in many])}


def unpack(arrays: Arrays) -> list[Evidence]:
    many = [Evidence() for _ in arrays["counts"]]
    for name, counts in zip(_STORED, arrays["counts"].T, strict=True):
        for heard, rows in zip(many, np.split(arrays[name], np.cumsum(counts)[:-1]), strict=True):
            getattr(heard, name).append(rows)
    for key in (key for key in arrays if key.startswith(_DERIVED)):
        for heard, rows in zip(many, np.split(arrays[key], np.cumsum(arrays["counts"][:, 0])[:-1]), strict=True):
            heard.tapes[key.removeprefix(_DERIVED)].append(rows)
    return many
