"""Notices enrolment audio being played back.

In a replay, token after token finds its best SNP match close, and at one fixed offset into the
enrolment. A codec or a loudspeaker raises the distances but keeps the order.
"""

import numpy as np
from numba import njit

from speakerd.engine.evidence import Evidence
from speakerd.engine.units import Array, Floats
from speakerd.engine.voice import Voice

RECENT_TOKENS = 48
SLACK_FRAMES = 3
REPLAY_VOTES = 17  # a speaker who says a set greeting again gathers up to about this many
SUSPECT_VOTES, EARLY_VOTES = 4, 2  # the second is a common accident among many tokens, but not among few
TOO_GOOD = {"gmm": 10.0, "snp": 5.0}  # replays reach these sooner than they gather votes, and live speech seldom


@njit(cache=True, nogil=True)
def count_votes(tokens: Array, matches: Floats, cohort: Floats) -> int:
    """The most matches that are closer than the cohort's median, and share an offset."""
    offsets, count = np.empty(len(tokens)), 0
    for i in range(len(tokens)):
        farther = 0
        for distance in cohort[i, :-1]:
            farther += matches[i, 0] < distance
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


def suspect(heard: Evidence, votes: int, scores: dict[str, float]) -> bool:
    """Whether `accept` must not begin yet."""
    count = len(heard.tokens)
    too_good = count < RECENT_TOKENS and any(scores.get(name, 0) >= least for name, least in TOO_GOOD.items())
    return too_good or votes >= (EARLY_VOTES if count < RECENT_TOKENS // 2 else SUSPECT_VOTES)


def replay_votes(heard: Evidence, voice: Voice, all_heard: bool) -> int:
    """For evidence that was just compared with `voice`: in its latest tokens, or anywhere if `all_heard`."""
    tapes = (heard.tokens, heard.memos[voice]["snp"], heard.tapes["snp cohort"])
    if not len(heard.tokens):
        return 0
    last = heard.tokens.end - RECENT_TOKENS
    starts = (*range(heard.tokens.first, last, RECENT_TOKENS // 4), last) if all_heard else (last,)
    return max(count_votes(*(tape.since(start)[:RECENT_TOKENS] for tape in tapes)) for start in starts)
