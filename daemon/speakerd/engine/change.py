"""Notices another voice taking over: the last seconds of a call are compared with its own earlier speech.

The call is its own reference, so no claim is needed, and a long good start only makes a change plainer.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.embedding import BUCKET_BLOCKS, Embedding
from speakerd.engine.units import Floats

RECENT_S = (2, 3, 4, 6, 8, 12, 16, 24)  # the stretches that are tried, in seconds of blocks that hold speech
LEAST_EARLIER_S = 4
OUTBURST_SHARE = 0.7  # counted, of a move in the shortest stretch, which one cry or laugh can fill
DRIFT = 0.3  # the variance that no length averages out, over that of one second
UNSEEN = 3  # the further variance of a short earlier stretch, which has shown few of its speaker's manners
HABIT_SHARE = 0.6  # discounted, of a move in the ways that the earlier speech also varied
CHANGE = 0.29  # the drop at which the earlier speech is taken to be someone else's
UNFIT = 0.2  # the drop at which a call is not enrolled from
DOUBT = 0.11  # the drop at which `accept` is withheld
WARY = 0.08  # the drop from which a call is looked at with every block, and not once a second


@njit(cache=True, nogil=True, fastmath=True)
def _solve(lower: Floats, row: Floats, count: int) -> float:
    """Forward substitution of the first `count` values, in place. Returns the sum of their squares."""
    squares = np.float32(0)
    for i in range(count):
        rest, own = row[i], lower[i]
        for j in range(i):
            rest -= own[j] * row[j]
        row[i] = rest / own[i]
        squares += row[i] * row[i]
    return float(squares)


@njit(cache=True, nogil=True, fastmath=True)
def greatest_drop(products: Floats) -> tuple[float, int]:
    """The greatest move of any recent stretch from the rest, weighted by how sure it is, and that stretch's length.

    `products` are those of the seconds, each a unit vector times its amount of speech.
    """
    count = len(products)
    weights, cosines, lower = np.sqrt(np.diag(products)), np.empty_like(products), np.empty_like(products)
    for i in range(count):  # Cholesky's factor of cosines + 1, whose leading part serves for each earlier stretch
        for j in range(count):
            cosines[i, j] = lower[i, j] = products[i, j] / (weights[i] * weights[j])
        lower[i, i] = np.sqrt(2 - _solve(lower, lower[i], i))
    greatest, length = 0.0, 0
    for seconds in RECENT_S:
        split = count - seconds
        if split < LEAST_EARLIER_S:
            break
        earlier, recent = weights[:split] / weights[:split].sum(), weights[split:] / weights[split:].sum()
        to_earlier, to_recent = np.dot(earlier, cosines[:split]), np.dot(recent, cosines[split:])
        own, earlier_chance = np.dot(earlier, to_earlier[:split]), np.dot(earlier, earlier)
        chance = earlier_chance + np.dot(recent, recent)
        move = own - 2 * np.dot(recent, to_earlier[split:]) + np.dot(recent, to_recent[split:])
        move -= chance * (1 - own) / (1 - earlier_chance)
        move -= HABIT_SHARE * _solve(lower, to_recent - to_earlier, split)
        move *= OUTBURST_SHARE if seconds == RECENT_S[0] else 1
        drop = move / np.sqrt(chance + DRIFT + UNSEEN * earlier_chance)
        if drop > greatest:
            greatest, length = drop, seconds
    return greatest, length


def note_seconds(embedding: Embedding, many: Sequence[Evidence]) -> None:
    """Keep, for each new block, the second of speech that ends with it."""
    for heard, vector in zip(many, embedding.latest_seconds(many), strict=True):
        seconds = heard.tapes["seconds"]
        seconds.append_row(vector)
        seconds.forget_before(heard.blocks.first)


def seconds_of(heard: Evidence) -> Floats:
    """Whole seconds that do not overlap, of which the last ends with the latest block."""
    rows = heard.tapes["seconds"].rows
    return rows[len(rows) % BUCKET_BLOCKS + BUCKET_BLOCKS - 1 :: BUCKET_BLOCKS]


def drop_of(heard: Evidence) -> tuple[float, int]:
    """The greatest drop, and the first block of the first bucket that lies wholly within it."""
    rows = seconds_of(heard)
    drop, seconds = greatest_drop(rows @ rows.T)
    return drop, (math.ceil(heard.blocks.end / BUCKET_BLOCKS) - seconds) * BUCKET_BLOCKS
