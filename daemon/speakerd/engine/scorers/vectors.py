"""What the embedding scorers share: a linear back end, cosines, and adaptive score normalisation."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.tape import Tape
from speakerd.engine.units import Arrays, Floats


def unit_rows(rows: Floats) -> Floats:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(1e-12))[:, None]


def vectors_of(summaries: Floats) -> Floats:
    return summaries[..., :-2]


@njit(cache=True, nogil=True, fastmath=True)
def closest_of(cosines: Floats) -> Floats:
    """For each row, the mean and deviation of the cosines that are above its mean."""
    found = np.empty((len(cosines), 2), np.float32)
    for i in range(len(cosines)):
        row, middle = cosines[i], np.float32(0)
        for cosine in row:
            middle += cosine
        middle /= len(row)
        count, total, squares = np.float32(1e-6), np.float32(0), np.float32(0)
        for j in range(len(row)):
            above = max(row[j] - middle, np.float32(0))
            count += np.float32(above > 0)
            total += above
            squares += above * above
        found[i, 0] = middle + total / count
        found[i, 1] = np.sqrt(np.abs(squares / count - (total / count) ** 2)) + 1e-3
    return found


class Vectors(Scorer):
    """Its cohort does the work of ZNORM, and HNORM adds nothing to that."""

    normed = False

    @abstractmethod
    def raw(self, groups: Sequence[Sequence[Evidence]]) -> Floats:
        """A row for each group of recordings, before the back end. Zeros where there is no answer."""

    @cached_property
    def _cohort(self) -> Floats:
        return unit_rows(self.arrays["cohort"].astype(np.float32)).T.copy()

    def _describe(self, raw: Floats) -> Floats:
        """Each row: the unit vector, then how it compares with the closer part of the cohort."""
        described = np.full((len(raw), len(self._cohort) + 2), np.nan, np.float32)
        if (answered := raw.any(axis=1)).any():
            centred = raw[answered]
            centred -= self.arrays["centre"]
            vectors = unit_rows(centred @ self.arrays["projection"])
            described[answered] = np.hstack([vectors, closest_of(vectors @ self._cohort)])
        return described

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        described = self._describe(self.raw([recordings]))[0]
        return {"vector": vectors_of(described), "closest": described[-2:]}

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        return self._describe(self.raw([(heard,) for heard in many]))

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        mean, deviation = summary[-2:].tolist()
        if mean != mean:
            return np.nan
        cosine, (own_mean, own_deviation) = float(summary[:-2].dot(model["vector"])), model["closest"].tolist()
        return float((cosine - mean) / deviation + (cosine - own_mean) / own_deviation) / 2
