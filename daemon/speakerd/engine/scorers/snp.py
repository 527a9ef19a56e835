"""The sequential non-parametric scorer: each phone token against the speaker's own, by dynamic time warping.

Corrada-Emmanuel et al., "Progress in speaker recognition at Dragon Systems" (1998), sections 3.3 and 3.4.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numba import njit

from speakerd.engine.cepstra import restore
from speakerd.engine.evidence import Evidence, unpack
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.tape import Tape
from speakerd.engine.tokenizer import LENGTH, PHONE, PHONES, START
from speakerd.engine.units import Array, Arrays, Floats

DIMENSIONS = 24  # of the space in which frames are compared
KEPT_SHARE = 0.75
GAP = 2  # columns before each template, which no warping path can step over
FAR = np.float32(1e9)  # the distance to a gap, and of a token that matches nothing
_LANES = 16


@njit(cache=True, nogil=True)
def project(features: Array, projection: Floats) -> Floats:
    return np.dot(restore(features), projection)


def lay_out(speakers: Sequence[Sequence[Evidence]], projection: Floats) -> Arrays:
    """Set all templates of each phone side by side, shortest first, so that one pass of SIMD loops warps them all.

    `columns` holds, phone after phone, a [DIMENSIONS + 1, width] matrix of -2y and |y|^2 for the frames y.
    `templates` holds (first column, last column, speaker, first frame in the speaker's speech), and `phones` the
    bounds of each phone in both.
    """
    by_phone: list[list[tuple[int, int, Floats]]] = [[] for _ in PHONES]
    for speaker, recordings in enumerate(speakers):
        before = 0
        for heard in recordings:
            frames = project(heard.features.rows, projection) if len(heard.tokens) else projection
            for phone, start, length, *_ in heard.tokens.rows.tolist():
                by_phone[phone].append((speaker, before + start, frames[start : start + length]))
            before += heard.features.end
    columns, templates, phones = [], [], [(0, 0)]
    for tokens in by_phone:
        width = -(-sum(len(frames) + GAP for *_, frames in tokens) // _LANES) * _LANES
        matrix, end = np.zeros((DIMENSIONS + 1, width), np.float32), 0
        matrix[-1] = FAR**2
        for speaker, place, frames in sorted(tokens, key=lambda token: len(token[2])):
            start, end = end + GAP, end + GAP + len(frames)
            matrix[:-1, start:end], matrix[-1, start:end] = -2 * frames.T, (frames * frames).sum(axis=1)
            templates.append((start, end - 1, speaker, place))
        columns.append(matrix.ravel())
        phones.append((phones[-1][0] + matrix.size, len(templates)))
    return {
        "columns": np.concatenate(columns),
        "templates": np.array(templates, np.int32).reshape(-1, 4),
        "phones": np.array(phones, np.int64),
    }


@njit(cache=True, nogil=True, fastmath=True)
def _squares(x: Floats, y: Floats, matrix: Floats, from_x: Floats, from_y: Floats) -> None:
    """The squared distances of two frames to the first columns. Two at a time halves the loads."""
    x_norm, y_norm = np.float32(0), np.float32(0)
    for d in range(DIMENSIONS):
        x_norm += x[d] * x[d]
        y_norm += y[d] * y[d]
    width = len(from_x)
    for j in range(width):
        from_x[j], from_y[j] = matrix[DIMENSIONS, j] + x_norm, matrix[DIMENSIONS, j] + y_norm
    for d in range(0, DIMENSIONS, 6):
        x0, x1, x2, x3, x4, x5 = x[d], x[d + 1], x[d + 2], x[d + 3], x[d + 4], x[d + 5]
        y0, y1, y2, y3, y4, y5 = y[d], y[d + 1], y[d + 2], y[d + 3], y[d + 4], y[d + 5]
        rows = matrix[d : d + 6]
        for j in range(width):
            m0, m1, m2, m3, m4, m5 = rows[0, j], rows[1, j], rows[2, j], rows[3, j], rows[4, j], rows[5, j]
            from_x[j] += x0 * m0 + x1 * m1 + x2 * m2 + x3 * m3 + x4 * m4 + x5 * m5
            from_y[j] += y0 * m0 + y1 * m1 + y2 * m2 + y3 * m3 + y4 * m4 + y5 * m5


@njit(cache=True, nogil=True, fastmath=True)
def _extend(before: Floats, squares: Floats, after: Floats) -> None:
    """One test frame further: a path stays on its template frame, moves on by one, or skips one."""
    for j in range(len(squares) - GAP):
        after[j + GAP] = np.sqrt(abs(squares[j + GAP])) + min(before[j], before[j + 1], before[j + 2])


@njit(cache=True, nogil=True)
def _by_phone(tokens: Array) -> list[int]:
    """The order in which each phone's templates are read from memory only once."""
    return [i for phone in range(tokens[:, PHONE].max() + 1) for i in range(len(tokens)) if tokens[i, PHONE] == phone]


@njit(cache=True, nogil=True)
def _within_reach(templates: Array, length: int) -> Array:
    """Less the last templates that are too long for any path of this length."""
    count = len(templates)
    while count and templates[count - 1, 1] - templates[count - 1, 0] > 2 * (length - 1):
        count -= 1
    return templates[:count]


@njit(cache=True, nogil=True, fastmath=True)
def best_matches(frames: Floats, tokens: Array, columns: Floats, templates: Array, phones: Array, count: int) -> Floats:
    """For each token and each of `count` speakers, the mean distance along its best warping path.

    A last column says where the token's closest template of all begins. `frames` begin with the first token.
    """
    best = np.full((len(tokens), count + 1), FAR)
    widest = 0
    for phone in range(len(phones) - 1):  # np.diff takes seconds to compile
        widest = max(widest, phones[phone + 1, 0] - phones[phone, 0])
    scratch = np.empty((4, widest // (DIMENSIONS + 1)), np.float32)
    for i in _by_phone(tokens):
        phone, start, length = tokens[i, PHONE], tokens[i, START] - tokens[0, START], tokens[i, LENGTH]
        own = _within_reach(templates[phones[phone, 1] : phones[phone + 1, 1]], length)
        if not len(own):
            continue
        width = (own[-1, 1] // _LANES + 1) * _LANES
        matrix = columns[phones[phone, 0] : phones[phone + 1, 0]].reshape(DIMENSIONS + 1, -1)
        before, after = scratch[0, :width], scratch[1, :width]
        even, odd = scratch[2, :width], scratch[3, :width]
        before[:], after[:GAP] = FAR, FAR
        for t in range(0, length, 2):
            _squares(frames[start + t], frames[start + min(t + 1, length - 1)], matrix, even, odd)
            if t == 0:
                for k in range(len(own)):
                    before[own[k, 0]] = np.sqrt(abs(even[own[k, 0]]))
            else:
                _extend(after, even, before)
            if t + 1 < length:
                _extend(before, odd, after)
        ends = before if length % 2 else after
        closest = FAR
        for k in range(len(own)):
            total = ends[own[k, 1]]
            if total < FAR / 2:
                best[i, own[k, 2]] = min(best[i, own[k, 2]], total / length)
                if total < closest:
                    closest = total
                    best[i, count] = own[k, 3]
    return best


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def trimmed_means(distances: Floats, tokens: Array) -> Floats:
    """From `best_matches`, each speaker's mean distance over the frames of the best KEPT_SHARE of the tokens.

    Tokens that matched nothing are never kept. NaN if all are such.
    """
    count, means = len(tokens), np.full(distances.shape[1] - 1, np.nan, np.float32)
    own, lengths = np.empty(count, np.float32), tokens[:, 2].astype(np.float32)
    bits = own.view(np.int32)
    for speaker in range(len(means)):
        for i in range(count):
            own[i] = distances[i, speaker]
        limit = _smallest(bits, int(np.ceil(KEPT_SHARE * count)))
        total, frames = np.float32(0), np.float32(0)
        for i in range(count):
            length = lengths[i] * np.float32((bits[i] <= limit) & (own[i] < FAR))
            total += own[i] * length
            frames += length
        if frames:
            means[speaker] = total / frames
    return means


@njit(cache=True, nogil=True)
def _smallest(bits: Array, rank: int) -> np.int32:
    """A bound on the `rank` smallest of some non-negative floats, by bisection on their bits, which vectorises."""
    low, high = bits[0], bits[0]
    for i in range(len(bits)):
        low, high = min(low, bits[i]), max(high, bits[i])
    while low < high:
        middle, below = np.int32(low + (high - low) // 2), np.int32(0)
        for i in range(len(bits)):
            below = np.int32(below + np.int32(bits[i] <= middle))
        if below == rank:
            return middle
        low, high = (low, middle) if below > rank else (np.int32(middle + 1), high)
    return np.int32(low)


class Snp(Scorer):
    kind = "snp"

    def _lay_out(self, speakers: Sequence[Sequence[Evidence]]) -> Arrays:
        return lay_out(speakers, self.arrays["projection"])

    def _units(self, heard: Evidence) -> Tape:
        """What is matched: rows that begin (phone, first frame, length)."""
        return heard.tokens

    def _match(self, frames: Floats, units: Array, model: Arrays, count: int) -> Floats:
        return best_matches(frames, units, model["columns"], model["templates"], model["phones"], count)

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        return self._lay_out([recordings])

    @cached_property
    def _cohort(self) -> Arrays:
        recordings, ends = unpack(self.arrays), np.cumsum(self.arrays["cohort_sizes"])
        return self._lay_out([recordings[first:end] for first, end in pairwise([0, *ends])])

    def _match_unseen(self, many: Sequence[Evidence], memos: Sequence[Tape], model: Arrays, count: int) -> None:
        """Bring each memo up to date. The streams' frames are joined, so that all are matched in one pass."""
        wanted = [(heard, memo, memo.unseen(self._units(heard))) for heard, memo in zip(many, memos, strict=True)]
        if not (wanted := [each for each in wanted if len(each[2])]):
            return
        firsts, sizes = [unseen.item(0, START) for *_, unseen in wanted], [len(unseen) for *_, unseen in wanted]
        features = [heard.features.since(first) for (heard, *_), first in zip(wanted, firsts, strict=True)]
        units = np.concatenate([unseen for *_, unseen in wanted])
        units[:, START] += np.repeat(np.cumsum([0, *map(len, features[:-1])]) - firsts, sizes)
        matches = self._match(project(np.concatenate(features), self.arrays["projection"]), units, model, count)
        for (_, memo, _), end, size in zip(wanted, accumulate(sizes), sizes, strict=True):
            memo.append(matches[end - size : end])

    def _means(self, heard: Evidence, memo: Tape, count: int) -> Floats:
        return trimmed_means(memo.rows, self._units(heard).rows) if len(memo) else np.full(count, np.nan, np.float32)

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        count, tape = len(self.arrays["cohort_sizes"]), f"{self.name} cohort"
        memos = [heard.tapes[tape] for heard in many]
        self._match_unseen(many, memos, self._cohort, count)
        cohort = np.array([self._means(heard, memo, count) for heard, memo in zip(many, memos, strict=True)])
        answered = np.isfinite(cohort).sum(axis=1, keepdims=True, dtype=np.float32)
        return np.divide(np.nansum(cohort, axis=1)[:, None], np.where(answered, answered, np.nan), dtype=np.float32)

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        if len(unseen := memo.unseen(self._units(heard))):
            frames = project(heard.features.since(unseen.item(0, START)), self.arrays["projection"])
            memo.append(self._match(frames, unseen, model, 1))
        return float(summary.item() - self._means(heard, memo, 1).item())
