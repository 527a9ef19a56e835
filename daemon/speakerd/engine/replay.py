"""Notices enrolment audio being played back.

In a replay, token after token finds its best SNP match unusually close, and at one fixed offset into the
enrolment. A codec or a loudspeaker raises the distances but keeps the order.
"""

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.units import Array, Floats
from speakerd.engine.voice import Voice

RECENT_TOKENS = 24
CLOSE = 0.8  # of the cohort's median distance
SLACK_FRAMES = 3
REPLAY_VOTES = 6
TOO_GOOD = 10.0  # a GMM score that replays reach sooner than they gather votes, and live speech seldom


@njit(cache=True, nogil=True)
def count_votes(tokens: Array, matches: Floats, cohort: Floats) -> int:
    """The most close matches that share an offset."""
    offsets, count = np.empty(len(tokens)), 0
    for i in range(len(tokens)):
        farther = 0
        for distance in cohort[i, :-1]:
            farther += matches[i, 0] < CLOSE * distance
        if 2 * farther >= cohort.shape[1]:
            offsets[count] = matches[i, 1] - tokens[i, 1]
            count += 1
    most = 0
    for i in range(count):
        votes = 0
        for j in range(count):
            votes += abs(offsets[i] - offsets[j]) <= SLACK_FRAMES
        most = max(most, votes)
    return most


def suspect(heard: Evidence, votes: int, gmm: float) -> bool:
    """Whether `accept` must not begin yet. Two votes are a common accident among many tokens, but not among few."""
    count = len(heard.tokens)
    return votes >= (2 if count < RECENT_TOKENS else 3) or (gmm >= TOO_GOOD and count < 2 * RECENT_TOKENS)


def replay_votes(heard: Evidence, voice: Voice, all_heard: bool) -> int:
    """For evidence that was just compared with `voice`: in its latest tokens, or anywhere if `all_heard`."""
    tapes = (heard.tokens, heard.memos[voice]["snp"], heard.tapes["snp cohort"])
    if not len(heard.tokens):
        return 0
    last = heard.tokens.end - RECENT_TOKENS
    starts = (*range(heard.tokens.first, last, RECENT_TOKENS // 4), last) if all_heard else (last,)
    return max(count_votes(*(tape.since(start)[:RECENT_TOKENS] for tape in tapes)) for start in starts)
