"""Whether an enrolment holds one voice, judged from the embeddings of its recordings and of their seconds."""

from collections.abc import Sequence

import numpy as np

from speakerd.engine.change import seconds_of
from speakerd.engine.engine import Engine
from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.embedding import Embedding
from speakerd.engine.scorers.vectors import unit_rows
from speakerd.engine.tape import Tape
from speakerd.engine.units import LEAST_ENROLMENT_S, Floats

LEAST_EACH_S = 4  # a second voice that says less is not noticed
TWO_VOICES = 0.15  # the gap past which one recording is refused
STRANGER = 0.4  # the embedding's score, against the earlier recordings, below which a further one is refused


def gap(first: Floats, second: Floats) -> float:
    """The mean cosine of seconds within two groups, less that between them."""
    sums = [rows.sum(axis=0) for rows in (first, second)]
    counts = len(first), len(second)
    within = sum((total @ total - n) / (n - 1) for total, n in zip(sums, counts, strict=True)) / sum(counts)
    return float(within - sums[0] @ sums[1] / (counts[0] * counts[1]))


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


def second_voice(engine: Engine, recordings: Sequence[Evidence], checked: int = 0) -> str | None:
    """Say where another voice seems to be. The first `checked` recordings are taken for one."""
    scorer = engine.scorers[Embedding.kind]
    for number, heard in enumerate(recordings[checked:], checked):
        if heard.speech_s < LEAST_ENROLMENT_S:
            continue
        place, earlier = f"recording {number + 1 - checked}", recordings[:number]
        if widest_gap(unit_rows(seconds_of(heard))) > TWO_VOICES:
            return f"{place} seems to hold two voices"
        comparable = sum(each.speech_s for each in earlier) >= LEAST_ENROLMENT_S
        if comparable and scorer.score(heard, scorer.summarise([heard])[0], scorer.enrol(earlier), Tape()) < STRANGER:
            return f"{place} seems to hold another voice than those before it"
    return None
