import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speakerd.engine.bundle import Bundle
from speakerd.engine.decision import LEAST_SPEECH_S, Thresholds, thresholds_for
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge
from speakerd.engine.scorers import KINDS, choose
from speakerd.engine.stream import Verdict
from speakerd.engine.tape import Tape
from speakerd.engine.units import BLOCK_FRAMES, HORIZON_BLOCKS, Audio
from speakerd.errors import InputError
from speakerd.verifier import Verifier
from support import CLIPS, TOLERANCE, at_rate, play, roster_of


def whole(audio):
    return audio.rate, [audio.samples]


def assert_alike(first, second):
    assert [verdict.llr for verdict in first] == pytest.approx([verdict.llr for verdict in second], abs=TOLERANCE)
    assert first[-1].scores == pytest.approx(second[-1].scores, abs=TOLERANCE)


@pytest.fixture(scope="module")
def roster(owner):
    return roster_of(owner=owner)


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
def test_the_owner_is_accepted_and_an_impostor_rejected(engine, roster, clips, rate):
    calls = [whole(at_rate(clips[name], rate)) for name in ("owner", "impostor")]
    own, other = (verdicts[-1] for verdicts in play(engine, roster, calls))
    assert (own.decision, other.decision) == ("accept", "reject")
    assert all(own.scores[name] > other.scores[name] for name in ("gmm", "snp", "embedding"))


def test_a_similar_voice_is_never_accepted(engine, roster, clips):
    (verdicts,) = play(engine, roster, [whole(clips["similar"])])
    assert verdicts[-1].llr is not None
    assert "accept" not in {verdict.decision for verdict in verdicts}


@settings(max_examples=12)
@given(st.sampled_from([8_000, 11_025, 16_000, 48_000]), st.lists(st.integers(0, 9_000), min_size=1, max_size=30))
def test_any_chunking_gives_the_same_scores(engine, roster, clips, rate, sizes):
    samples = at_rate(clips["owner"], rate).samples[: 5 * rate + 17]
    cuts = np.cumsum(np.resize([*sizes, 1, 160], len(samples) // 50))
    (expected,) = play(engine, roster, [(rate, [samples])])
    (chunked,) = play(engine, roster, [(rate, np.split(samples, cuts[cuts < len(samples)]))])
    assert expected[-1].llr is not None
    assert_alike(chunked, expected)


def test_concurrent_streams_score_as_they_do_alone(engine, roster, clips):
    audio = [at_rate(clip, rate) for clip in clips.values() for rate in (8_000, 16_000, 22_050)]
    calls = [(each.rate, np.array_split(each.samples[: 9 * each.rate], 7 + 5 * i)) for i, each in enumerate(audio)]
    calls.append((8_000, [np.zeros(30_000)]))
    for call, together in zip(calls, play(engine, roster, calls), strict=True):
        assert_alike(together, play(engine, roster, [call])[0])


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize("count", [0, 1, 350])
def test_a_few_samples_give_no_answer(engine, roster, clips, rate, count):
    (verdicts,) = play(engine, roster, [(rate, [clips["owner"].samples[8_000 : 8_000 + count]])])
    assert verdicts in ([], [Verdict()])


@pytest.mark.parametrize("value", [0, 1, -1, np.nan, np.inf])
def test_a_constant_is_not_speech(engine, roster, value):
    (verdicts,) = play(engine, roster, [(8_000, [np.full(40_000, value)])])
    assert verdicts == [Verdict()] * 20


@pytest.mark.parametrize("damage", ["clipping", "overflow", "nan", "dropouts"])
def test_damaged_speech_gives_finite_numbers(engine, roster, clips, damage):
    samples, rate = clips["owner"]
    broken = np.arange(len(samples)) % 9_000 < 500
    damaged = {
        "clipping": np.clip(40 * samples, -1, 1),
        "overflow": np.where(broken, 3e38, samples),
        "nan": np.where(broken, np.nan, samples),
        "dropouts": np.where(broken, 0, samples),
    }[damage]
    (verdicts,) = play(engine, roster, [(rate, [damaged])])
    assert all(math.isfinite(number) for verdict in verdicts for number in (verdict.llr or 0, *verdict.scores.values()))
    assert damage == "overflow" or verdicts[-1].llr is not None


def test_the_level_hardly_matters(engine, roster, clips):
    samples, rate = clips["owner"]
    loud, quiet = (verdicts[-1] for verdicts in play(engine, roster, [(rate, [samples]), (rate, [samples / 10])]))
    assert quiet.llr == pytest.approx(loud.llr, rel=0.15)


def test_bandwidth_is_judged_from_the_sound(engine, roster, clips):
    upsampled = at_rate(at_rate(clips["owner"], 8_000), 48_000)
    wide, narrow = (verdicts[-1] for verdicts in play(engine, roster, [whole(clips["owner"]), whole(upsampled)]))
    assert wide.handset == "wideband" != narrow.handset


def test_every_scorer_streams_as_it_scores_a_whole_recording(engine, clips):
    every = Engine(engine.bundle, choose(engine.bundle, ["all"]))
    roster, calls = roster_of(owner=every.enrol(every.hear([clips["enrolment"]]))), (clips["owner"], clips["impostor"])
    own, other = (verdicts[-1] for verdicts in play(every, roster, [whole(call) for call in calls]))
    stream = every.load(calls[0])
    while stream.feed.ready:
        every.listen([stream])
    Judge(every).judge([stream], roster)

    assert set(own.scores) == set(KINDS) - {"pretrained"}
    assert [name for name in own.scores if own.scores[name] <= other.scores[name]] == []
    assert_alike([stream.verdict], [own])
    assert own.llr == pytest.approx(
        play(engine, roster_of(owner=engine.enrol(engine.hear([clips["enrolment"]]))), [whole(calls[0])])[0][-1].llr,
        abs=TOLERANCE,
    )


def test_the_engine_is_a_library(clips):
    verifier = Verifier()
    verifier.enrol("ann", CLIPS["enrolment"])
    call = verifier.open(16_000)
    verdicts = [call.push(chunk) for chunk in np.array_split(clips["owner"].samples, 50)]
    assert (verdicts[0].llr, call.close().speaker, call.close().decision) == (None, "ann", "accept")
    assert verifier.verify("ann", CLIPS["impostor"]).decision == "reject"
    with pytest.raises(InputError, match="one channel of floats"):
        verifier.verify("ann", (np.zeros(8_000, np.int16), 8_000))
    with pytest.raises(InputError, match="two voices"):
        verifier.enrol("both", (np.r_[clips["owner"].samples, clips["impostor"].samples], 16_000))


def test_evidence_is_bounded_and_a_late_claim_counts_it(engine, roster, clips):
    call = Audio(np.tile(clips["owner"].samples, 8), clips["owner"].rate)
    (from_the_start,) = play(engine, roster, [whole(call)])
    stream = engine.load(call)
    while stream.feed.ready:
        engine.listen([stream])
    stream.claim = "owner"
    Judge(engine).judge([stream], roster)

    assert stream.speech_s > 70
    assert len(stream.hearing.heard.features) <= HORIZON_BLOCKS * BLOCK_FRAMES
    assert_alike([stream.verdict], from_the_start[-1:])


def test_an_unclaimed_stream_finds_its_speaker_among_many(engine, owner, clips):
    samples, rate = clips["impostor"]
    others = {
        f"other {speed}": engine.enrol(engine.hear([Audio(samples, round(rate * speed))]), least_s=0)
        for speed in (0.8, 0.9, 1.0, 1.1, 1.2)
    }
    (found,) = play(engine, roster_of(owner=owner, **others), [whole(clips["owner"])], claim=None)
    (missing,) = play(engine, roster_of(owner=owner), [whole(clips["impostor"])], claim=None)
    (nobody,) = play(engine, roster_of(), [whole(clips["owner"])], claim=None)
    assert (found[-1].speaker, found[-1].decision) == ("owner", "accept")
    assert missing[-1].decision == "reject"
    assert (nobody[-1].speaker, nobody[-1].llr, nobody[-1].decision) == (None, None, "undecided")


def test_what_the_bundle_keeps_of_its_impostors_gives_the_norms_that_their_frames_give(engine, clips):
    kept = engine.bundle.arrays["impostors"]
    bare = {name: rows for name, rows in kept.items() if name != "tape of gmm top"}
    engines = engine, Engine(Bundle(engine.bundle.networks, engine.bundle.arrays | {"impostors": bare}))
    assert len(bare) < len(kept)
    np.testing.assert_allclose(*(each.enrol(each.hear([clips["enrolment"]])).norms for each in engines), atol=1e-4)


def test_too_little_speech_is_refused_with_the_amount(engine, clips):
    samples, rate = clips["enrolment"]
    with pytest.raises(InputError, match=r"only [34]\.\d s of speech was found; enrolment needs 8 s"):
        engine.enrol(engine.hear([Audio(samples[: 5 * rate], rate)]))
    with pytest.raises(InputError, match="no speech was found"):
        engine.enrol(engine.hear([Audio(0 * samples, rate)]))


def test_decisions_wait_for_speech_hold_steady_and_allow_for_the_number_enrolled():
    decide = Thresholds(accept=4, reject=-3).decide
    assert decide(20, LEAST_SPEECH_S - 0.1, "undecided", 1) == "undecided"
    assert [decide(3.5, 5, before, 1) for before in ("undecided", "accept")] == ["undecided", "accept"]
    assert [decide(-2.5, 5, before, 1) for before in ("undecided", "reject")] == ["undecided", "reject"]
    assert [decide(6, 5, "undecided", enrolled) for enrolled in (1, 100)] == ["accept", "undecided"]


def test_a_lower_false_accept_rate_raises_the_threshold(engine):
    thresholds = [thresholds_for(rate, engine.bundle.arrays["fusion"]).accept for rate in (0.05, 0.01, 1e-3, 1e-6)]
    assert thresholds == sorted(set(thresholds))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))))
def test_a_tape_is_a_list_that_forgets(steps):
    tape, end, first = Tape(), 0, 0
    for added, forgotten in steps:
        tape.append(np.arange(end, end := end + added))
        tape.forget_before(first := min(end, first + forgotten))
        assert tape.rows.tolist() == list(range(first, end))
