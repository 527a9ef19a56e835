"""Speech that is unlike the bundle's own must not make strangers alike."""

import numpy as np
import pytest

from speakerd.engine.caution import CHANCE_OVERLAP, MOST_CAUTION, PRIOR_PAIRS, caution_for, pair_counts
from speakerd.engine.fusion import NORMED_LIMIT, Trials, fuse, weights_for
from speakerd.engine.scorers import ALWAYS
from speakerd.engine.units import Audio
from speakerd.ingest.files import read_audio
from speakerd_models.tables import read_table


def fused(engine, scores, caution=0):
    amounts = (np.full(len(scores), each) for each in (10, 25, 0, 0, 1, caution))
    return fuse(Trials(np.array(scores, float), *amounts), weights_for(engine.bundle.arrays["fusion"], ALWAYS))


def test_caution_shrinks_a_match_and_leaves_a_mismatch(engine):
    match, mismatch = fused(engine, scores := [[2, 2, 6], [0, 0, -1]])
    assert mismatch < 0 < match
    assert fused(engine, scores, caution=2) == pytest.approx([match / 3, mismatch])


def test_the_papers_scorers_cannot_make_a_match_alone(engine):
    at_limit, far_above = fused(engine, [[NORMED_LIMIT, NORMED_LIMIT, 1], [20, 20, 1]])
    assert far_above == at_limit < 0


def test_the_enrolments_own_words_raise_caution_and_other_words_hardly_do(engine, owner, clips):
    same, other = engine.hear([clips["enrolment"], clips["owner"]])
    overlap = pair_counts([same]) @ owner.wording / (len(same.tokens) + PRIOR_PAIRS)

    assert caution_for(same.tokens.rows, owner.wording, 0.0) == pytest.approx(
        min(overlap - CHANCE_OVERLAP, MOST_CAUTION)
    )
    assert caution_for(same.tokens.rows, owner.wording, 0.0) > 1 > caution_for(other.tokens.rows, owner.wording, 0.0)
    assert caution_for(same.tokens.rows, owner.wording, 9.0) == MOST_CAUTION


def cautions(engine, speech, manifest, corpus, seconds):
    """Between each two of twelve people."""
    rows = read_table(speech / manifest, ["path", "speaker", "corpus", "seconds"])
    paths = {row["speaker"]: row["path"] for row in rows if row["corpus"] == corpus and float(row["seconds"]) > seconds}
    recordings = (read_audio(speech / path) for path in list(paths.values())[:12])
    many = engine.hear(Audio(samples[: seconds * rate], rate) for samples, rate in recordings)
    voices = [engine.enrol([heard], least_s=0, normed=False) for heard in many]
    others = [voices[:n] + voices[n + 1 :] for n in range(len(voices))]
    return engine.compare(many, engine.summarise(many), others, ["hnorm"])[0].caution


@pytest.mark.parametrize("seconds", [12, 30])
def test_people_who_spell_or_say_set_sentences_are_doubted_and_readers_are_not(engine, speech, seconds):
    assert np.median(cautions(engine, speech, "dev.tsv", "librispeech", seconds)) < 0.15
    for corpus in ("an4", "crema-d"):
        assert np.median(cautions(engine, speech, "train.tsv", corpus, seconds)) > 0.35
