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
EARLIER_SHARE = 0.75  # of the likeness that one voice is expected to have with itself; the rest is the recent part's
CHANGE = 0.17  # the drop at which the earlier speech is taken to be someone else's
DOUBT = 0.09  # the drop at which `accept` is withheld, and a call is not enrolled from


@njit(cache=True, nogil=True, fastmath=True)
def _likeness(total: Floats, weights: Floats) -> float:
    """The weighted mean cosine of different rows, from their sum."""
    squares = np.dot(weights, weights)
    return (np.dot(total, total) - squares) / (weights.sum() ** 2 - squares)


@njit(cache=True, nogil=True, fastmath=True)
def greatest_drop(vectors: Floats) -> tuple[float, int]:
    """The greatest fall in likeness of any recent stretch, weighted by how sure it is, and that stretch's length.

    A row is a unit vector times its amount of speech.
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
        within = EARLIER_SHARE * _likeness(earlier, weights[:split])
        within += (1 - EARLIER_SHARE) * _likeness(recent, weights[split:])
        drop = within - np.dot(earlier, recent) / weights[:split].sum() / weights[split:].sum()
        drop /= np.sqrt(1 / seconds + 1 / split + DRIFT)
        if drop > greatest:
            greatest, length = drop, seconds
    return greatest, length


def note_seconds(embedding: Embedding, many: Sequence[Evidence]) -> None:
    """For evidence whose latest bucket has just been filled."""
    for heard, vector in zip(many, embedding.latest_seconds(many), strict=True):
        seconds = heard.tapes["seconds"]
        seconds.append(vector[None])
        seconds.forget_before(heard.blocks.first // BUCKET_BLOCKS)


def drop_of(heard: Evidence) -> tuple[float, int]:
    """The greatest drop, and the block where that begins."""
    drop, seconds = greatest_drop(heard.tapes["seconds"].rows)
    return drop, heard.blocks.end - seconds * BUCKET_BLOCKS
