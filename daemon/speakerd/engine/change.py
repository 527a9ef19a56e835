"""Notices another voice taking over, by comparing the last seconds of speech with those before them.

Each second of speech has an embedding. With one voice, recent seconds are as like the earlier ones as those are
like each other. The call is its own reference, so a long good start only makes a change plainer.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.embedding import BUCKET_BLOCKS, Embedding
from speakerd.engine.units import Floats

RECENT_S = (2, 3, 4, 6, 8, 12, 16, 24, 32)  # the stretches that are tried, in the embedding's buckets
LEAST_EARLIER_S = 4
DRIFT = 0.25  # the variance that no length averages out, over that of one second
CHANGE = 0.17  # the drop at which the earlier speech is taken to be someone else's
DOUBT = 0.1  # the drop, counting the enrolled voice too, at which `accept` is withheld


@njit(cache=True, nogil=True, fastmath=True)
def greatest_drop(vectors: Floats, voice: Floats) -> tuple[float, int]:
    """The greatest fall in likeness of any recent stretch, weighted by how sure it is, and that stretch's length.

    A row is a unit vector times its amount of speech. The stretch also falls by how far its likeness to `voice`
    is under half that of the earlier speech; give zeros for no voice.
    """
    count, width = vectors.shape
    weights, earlier = np.empty(count, np.float32), np.zeros(width, np.float32)
    for i in range(count):
        square = np.float32(0)
        for d in range(width):
            square += vectors[i, d] * vectors[i, d]
            earlier[d] += vectors[i, d]
        weights[i] = np.sqrt(square)
    recent, greatest, length, split = np.zeros(width, np.float32), 0.0, 0, count
    for seconds in RECENT_S:
        if count - seconds < LEAST_EARLIER_S:
            break
        for i in range(count - seconds, split):
            for d in range(width):
                recent[d] += vectors[i, d]
                earlier[d] -= vectors[i, d]
        split = count - seconds
        before, after, squares = weights[:split].sum(), weights[split:].sum(), np.dot(weights[:split], weights[:split])
        within = (np.dot(earlier, earlier) - squares) / (before * before - squares)
        drop = within - np.dot(earlier, recent) / before / after
        drop += np.dot(earlier, voice) / before / 2 - np.dot(recent, voice) / after
        drop /= np.sqrt(1 / seconds + 1 / split + DRIFT)
        if drop > greatest:
            greatest, length = drop, seconds
    return greatest, length


def changes(embedding: Embedding, many: Sequence[Evidence]) -> list[int | None]:
    """For evidence whose latest bucket has just been filled: the block at which another voice began, if one did."""
    moments = np.array([heard.tapes["moments"].rows[-1] for heard in many])
    found = []
    for heard, vector in zip(many, embedding.embed(moments) * moments[:, -1:], strict=True):
        heard.tapes["vectors"].append(vector[None])
        drop, seconds = greatest_drop(_vectors(heard), np.zeros_like(vector))
        found.append(heard.blocks.end - seconds * BUCKET_BLOCKS if drop >= CHANGE else None)
    return found


def in_doubt(heard: Evidence, voice: Floats) -> bool:
    """Whether the latest speech is too unlike this voice and the rest of the call for `accept` to stand."""
    vectors = _vectors(heard)
    return len(vectors) > 0 and greatest_drop(vectors, voice)[0] >= DOUBT


def _vectors(heard: Evidence) -> Floats:
    tape = heard.tapes["vectors"]
    tape.forget_before(heard.blocks.first // BUCKET_BLOCKS)
    return tape.rows
