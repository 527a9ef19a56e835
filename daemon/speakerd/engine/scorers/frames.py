"""SNP without its warping: the three variants of the Dragon paper, section 5. They share its space and its cohort."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.snp import FAR, Snp, project
from speakerd.engine.tape import Tape
from speakerd.engine.tokenizer import LENGTH, PHONE, START, STATES_PER_PHONE, frame_states
from speakerd.engine.units import Array, Arrays, Floats

CHUNK_DISTANCES = 1 << 17  # which stay in cache


@njit(cache=True, nogil=True, fastmath=True)
def _least(values: Floats) -> float:
    """Of non-negative floats, by their bits, which vectorises."""
    bits, least = values.view(np.int32), np.array([FAR * FAR]).view(np.int32)
    lowest = least[0]
    for i in range(len(bits)):
        lowest = min(lowest, bits[i])
    least[0] = max(lowest, 0)  # rounding can take a square below zero
    return float(least.view(np.float32)[0])


@njit(cache=True, nogil=True, fastmath=True)
def slide(squares: Floats, spans: Array, bounds: Array) -> Floats:
    """For each (first row, length) and each speaker's columns, the least mean distance along a diagonal."""
    best = np.full((len(spans), len(bounds)), FAR)
    sums = np.empty(squares.shape[1], np.float32)
    for i in range(len(spans)):
        first, length = spans[i, 0], spans[i, 1]
        for speaker in range(len(bounds) - 1):
            low, places = bounds[speaker], bounds[speaker + 1] - bounds[speaker] - length + 1
            if places > 0 and length == 1:
                best[i, speaker] = np.sqrt(_least(squares[first, low : low + places]))
            elif places > 0:
                sums[:places] = 0
                for t in range(length):
                    row = squares[first + t, low + t : low + t + places]
                    for j in range(places):
                        sums[j] += np.sqrt(max(row[j], np.float32(0)))
                best[i, speaker] = _least(sums[:places]) / length
    return best


class Slide(Snp):
    """Each token against any run of as many of the speaker's frames."""

    kind = "slide"
    borrows = Snp.kind
    by_phone: ClassVar[bool] = False

    def _lay_out(self, speakers: Sequence[Sequence[Evidence]]) -> Arrays:
        """`columns` holds (-2y, |y|^2, 1) for the frames y, by phone and then speaker; `keys` says which is which."""
        rows, keys = [], []
        for speaker, recordings in enumerate(speakers):
            for heard in recordings:
                phones = np.zeros(len(heard.features), np.int64)
                if self.by_phone and len(heard.tokens):
                    frames, states = frame_states(heard.tokens.rows)
                    phones[frames] = states // STATES_PER_PHONE
                rows.append(project(heard.features.rows, self.arrays["projection"]))
                keys.append(phones * len(speakers) + speaker)
        order = np.argsort(np.concatenate(keys), kind="stable")
        y = np.concatenate(rows)[order]
        columns = np.column_stack([-2 * y, (y * y).sum(axis=1), np.ones_like(y[:, 0])])
        return {"columns": columns, "keys": np.concatenate(keys)[order].astype(np.int32)}

    def _match(self, frames: Floats, units: Array, model: Arrays, count: int) -> Floats:
        x = np.column_stack([frames, np.ones_like(frames[:, 0]), (frames * frames).sum(axis=1)])
        best = np.empty((len(units), count + 1), np.float32)
        phones = units[:, PHONE] * self.by_phone
        for phone in np.unique(phones).tolist():
            bounds = model["keys"].searchsorted(phone * count + np.arange(count + 1, dtype=np.int32))
            columns, own = model["columns"][bounds[0] : bounds[-1]], np.flatnonzero(phones == phone)
            rows = int(units[own, LENGTH].sum())
            for chunk in np.array_split(
                own, min(len(own), 1 + min(rows * len(columns) // CHUNK_DISTANCES, rows // 32))
            ):
                lengths = units[chunk, LENGTH]
                firsts = np.cumsum(lengths) - lengths
                taken = np.repeat(units[chunk, START] - units[0, START] - firsts, lengths) + np.arange(lengths.sum())
                best[chunk] = slide(x[taken] @ columns.T, np.column_stack([firsts, lengths]), bounds - bounds[0])
        return best


class AllFrames(Slide):
    """Each frame against the closest of the speaker's."""

    kind = "all_frames"

    def _units(self, heard: Evidence) -> Tape:
        singles, tokens = heard.tapes["token frames"], heard.tokens.rows
        done = singles.rows[-1, START] + 1 if len(singles) else 0
        if len(tokens) and len(tokens := tokens[tokens[:, START].searchsorted(done) :]):
            frames, states = frame_states(tokens)
            singles.append(np.column_stack([states // STATES_PER_PHONE, frames, np.ones_like(frames)]).astype(np.int32))
        if len(singles):
            singles.forget_before(singles.first + int(singles.rows[:, START].searchsorted(heard.features.first)))
        return singles


class PhoneFrames(AllFrames):
    """Each frame against the closest of the speaker's in the same phone."""

    kind = "phone_frames"
    by_phone = True
