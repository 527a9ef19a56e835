"""Chooses the pieces that each part of a bundle is made from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from speakerd.engine.units import FRAMES_PER_S, HANDSETS, Array
from speakerd.errors import InputError
from speakerd_models.training.corpus import Recording
from speakerd_models.training.pieces import NOBODY, SPEEDS, Pieces

LEAST_SPEECH_S = 2
SMALLEST_CROWD = 10  # speakers


def speaker_numbers(recordings: Sequence[Recording]) -> Array:
    return np.unique([recording.speaker for recording in recordings], return_inverse=True)[1]


class Selection:
    """A voice is one speaker at one speed. Only `public` pieces may be kept in a bundle as single voices."""

    def __init__(self, pieces: Pieces, recordings: Sequence[Recording], cohort_corpus: str | None) -> None:
        self._table = table = pieces.table
        self._speech_s = np.array([speech.sum() for speech in pieces.speech]) / FRAMES_PER_S
        self._speakers = speaker_numbers(recordings)[table["recording"]]
        self.voices = self._speakers * len(SPEEDS) + table["speed"]
        allowed = np.array([cohort_corpus in (None, recording.corpus) for recording in recordings])
        self._kinds = np.array([f"{each.corpus} {each.sex}" for each in recordings])[table["recording"]]
        usable = np.flatnonzero((table["recording"] != NOBODY) & (self._speech_s >= LEAST_SPEECH_S))
        self.shuffled = np.random.default_rng(0).permutation(usable)
        self.public = self.shuffled[allowed[table["recording"][self.shuffled]]]
        if len(np.unique(self._speakers[self.public])) < 2:
            raise InputError(f"training needs several speakers with recordings of {LEAST_SPEECH_S} s of speech or more")

    def _by_voice(self, among: Array) -> list[list[int]]:
        groups = defaultdict(list)
        for piece in among.tolist():
            groups[self.voices[piece]].append(piece)
        return list(groups.values())

    def groups(self, most: int, size: int) -> list[list[int]]:
        """For up to `most` voices, up to `size` pieces of each."""
        return [group[:size] for group in self._by_voice(self.shuffled) if len(group) > 1][:most]

    def crowds(self, most: int) -> list[Array]:
        """Up to `most` pieces that are not public, by corpus and sex. Each crowd is large enough to hide its voices."""
        private = self.shuffled[~np.isin(self.shuffled, self.public)][:most]
        crowds = (private[self._kinds[private] == kind] for kind in np.unique(self._kinds[private]))
        return [crowd for crowd in crowds if len(np.unique(self._speakers[crowd])) >= SMALLEST_CROWD]

    def of_recordings(self, chosen: Sequence[bool]) -> Array:
        """Their pieces at natural speed."""
        table = self._table[self.shuffled]
        return self.shuffled[np.array(chosen)[table["recording"]] & (table["speed"] == 0)]

    def cohort(self, voices: int, size: int) -> list[list[int]]:
        """`size` pieces each of the public voices with the most speech; every speaker once before any twice."""
        groups = self._by_voice(self.public)
        ample = 3 * size
        groups.sort(key=lambda group: (-min(len(group), ample), self._table["speed"][group[0]]))
        return [group[:size] for group in groups[:voices]]

    def impostors(self, each: int, cohort: Sequence[Sequence[int]]) -> Array:
        """For each handset, pieces of `each` public speakers: outside the cohort, and at natural speed, if possible."""
        inside = np.isin(self._speakers[self.public], self._speakers[[group[0] for group in cohort]])
        ranked = self.public[np.lexsort((self._table["speed"][self.public] > 0, inside))]
        chosen = []
        for handset in range(len(HANDSETS)):
            own = ranked[self._table["handset"][ranked] == handset]
            chosen.append(own[np.sort(np.unique(self._speakers[own], return_index=True)[1])[:each]])
        return np.concatenate(chosen)
