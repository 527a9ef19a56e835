"""Whether an enrolment holds one voice, judged from the embeddings of its seconds of speech."""

from collections.abc import Sequence

import numpy as np

from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.vectors import unit_rows
from speakerd.engine.units import Floats

LEAST_EACH_S = 4  # a second voice that says less is not noticed
TWO_VOICES = 0.6  # the gap past which one recording is refused
STRANGERS = 0.95  # and two recordings, which also differ by their day and their line


def gap(first: Floats, second: Floats) -> float:
    """How much less the seconds of two groups are like each other than like their own: 0 not at all, 1 wholly."""
    sums = [rows.sum(axis=0) for rows in (first, second)]
    counts = len(first), len(second)
    within = sum((total @ total - n) / (n - 1) for total, n in zip(sums, counts, strict=True)) / sum(counts)
    return float(1 - sums[0] @ sums[1] / (counts[0] * counts[1]) / max(within, 1e-3))


def widest_gap(seconds: Floats) -> float:
    """Split a recording along the direction in which neighbouring seconds vary together, as they do within a turn."""
    if len(seconds) < 2 * LEAST_EACH_S:
        return 0.0
    centred = seconds - seconds.mean(axis=0)
    pairs = centred[1:] + centred[:-1]
    order = np.argsort(centred @ np.linalg.svd(pairs, full_matrices=False)[2][0])
    least = max(LEAST_EACH_S, len(seconds) // 6)
    cuts = np.unique(np.linspace(least, len(seconds) - least, 12).astype(int))
    return max(gap(seconds[order[:cut]], seconds[order[cut:]]) for cut in cuts)


def seconds_of(heard: Evidence) -> Floats:
    seconds = heard.tapes["seconds"]
    return unit_rows(seconds.rows) if len(seconds) else np.zeros((0, 1), np.float32)


def second_voice(recordings: Sequence[Evidence], checked: int = 0) -> str | None:
    """Say where another voice seems to be. The first `checked` recordings are taken for one."""
    seconds = [seconds_of(heard) for heard in recordings]
    for number in range(checked, len(seconds)):
        own, place = seconds[number], f"recording {number + 1 - checked}"
        if widest_gap(own) > TWO_VOICES:
            return f"{place} seems to hold two voices"
        earlier = [each for each in seconds[:number] if len(each) >= LEAST_EACH_S]
        if earlier and len(own) >= LEAST_EACH_S and min(gap(own, each) for each in earlier) > STRANGERS:
            return f"{place} seems to hold another voice than those before it"
    return None
