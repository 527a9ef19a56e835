"""An array that grows at one end and is forgotten from the other."""

import numpy as np

from speakerd.engine.units import Array

_NOTHING = np.zeros(0)


class Tape:
    """Rows numbered from the start of a stream, of which the oldest can be forgotten. No row is overwritten."""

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

    def _grow(self, like: Array, count: int) -> int:
        """Move to a new buffer with room for `count` rows like these, and return the place of the first."""
        start = len(self)
        buffer = np.empty((start + start // 8 + 8 * min(count, 32) + count, *like.shape[1:]), like.dtype)
        if start:
            buffer[:start] = self.rows
        self._buffer, self._base = buffer, self.first
        return start

    def append(self, rows: Array) -> None:
        if count := len(rows):
            if (start := self.end - self._base) + count > len(self._buffer):
                start = self._grow(rows, count)
            self._buffer[start : start + count] = rows
            self.end += count

    def append_row(self, row: Array | tuple[int, ...]) -> None:
        if (start := self.end - self._base) >= len(self._buffer):
            start = self._grow(np.array([row]), 1)
        self._buffer[start] = row
        self.end += 1

    def forget_before(self, index: int) -> None:
        if index > self.first:
            self.first, self.end = index, max(self.end, index)

    def unseen(self, source: Tape) -> Array:
        """For a tape with one row for each of `source`: the source rows that it lacks."""
        if source.first > self.first:
            self.forget_before(source.first)
        return source._buffer[self.end - source._base : source.end - source._base]
