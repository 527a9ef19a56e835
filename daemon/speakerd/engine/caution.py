"""How far to distrust a match, when the speech is unlike that which the bundle's norms were made from.

Two strangers then seem alike: for saying the same words, or for sharing a language, a manner or a room. A bundle's
`usual` part says what its own speech was like.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.tokenizer import PHONE, PHONES
from speakerd.engine.units import Array, Arrays, Floats

_PHONES = len(PHONES)
RARE_PAIR = 5e-4  # a share of all pairs, below which a pair counts for no more
PRIOR_PAIRS = 10  # ordinary ones, with which every stream begins
CHANCE_OVERLAP = 0.15  # which unrelated passages often reach
UNSETTLED_S = 4  # the speech at which half of an embedding's squared distance from the centre is chance
USUAL_SHARE = 0.75  # of the bundle's own voices, which are not strange at all
STRANGENESS_WEIGHT, MOST_CAUTION = 4.0, 2.0


def pair_counts(recordings: Sequence[Evidence]) -> Array:
    """How often each phone follows each."""
    phones = [heard.tokens.rows[:, PHONE] for heard in recordings if len(heard.tokens)]
    return sum(
        (np.bincount(own[:-1] * _PHONES + own[1:], minlength=_PHONES**2) for own in phones), np.zeros(_PHONES**2)
    )


def _shares(counts: Array) -> Array:
    return np.asarray(counts / max(counts.sum(), 1))


def settled_distances(back_end: Arrays, raw: Array, speech_s: Array | float) -> Array:
    """How far from the centre these embeddings would be with endless speech."""
    distances = np.linalg.norm((raw - back_end["centre"]) @ back_end["projection"], axis=1)
    return np.asarray(distances / np.sqrt(1 + UNSETTLED_S / speech_s))


def describe_usual(pairs: Array, distances: Array) -> Arrays:
    return {"pairs": _shares(pairs), "distance": np.array(np.quantile(distances, USUAL_SHARE))}


def wording_of(usual: Arrays, recordings: Sequence[Evidence]) -> Floats:
    """By how much these favour each pair of phones. Over usual speech the mean is 0."""
    favour = (_shares(pair_counts(recordings)) - usual["pairs"]) / (usual["pairs"] + RARE_PAIR)
    return np.asarray(favour - favour @ usual["pairs"], np.float32)


def strangeness_of(usual: Arrays, distance: float) -> float:
    return STRANGENESS_WEIGHT * math.log(max(distance / float(usual["distance"]), 1))


@njit(cache=True, nogil=True)
def caution_for(tokens: Array, wording: Floats, strangeness: float) -> float:
    """From a stream's tokens, and what was found of an enrolment. 0 is none."""
    overlap = 0.0
    for i in range(1, len(tokens)):
        overlap += wording[tokens[i - 1, PHONE] * _PHONES + tokens[i, PHONE]]
    return min(strangeness + max(overlap / (len(tokens) + PRIOR_PAIRS) - CHANCE_OVERLAP, 0), MOST_CAUTION)
