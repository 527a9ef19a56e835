import threading

import numpy as np
import pytest

from speakerd.engine.change import DRIFT, HABIT_SHARE, LEAST_EARLIER_S, OUTBURST_SHARE, RECENT_S, UNSEEN, greatest_drop
from speakerd.engine.units import Audio
from speakerd_client import DaemonError
from speakerd_models.training.codecs import round_trip
from support import CLIPS, at_rate, s16, until_end


def alerts_of(client, audio, claim="owner"):
    """A call's events, and its alerts."""
    events, stream = client.subscribe(), client.open(audio.rate, claim)
    stream.send(s16(audio))
    stream.close()
    heard = until_end(events)
    return heard, [event for event in heard if event.type == "alert"]


@pytest.fixture
def watched(client, clips):
    client.enrol("fraudster", [(16_000, s16(clips["impostor-enrolment"]))])
    client.set_listed("fraud", "fraudster")
    yield
    client.delete("fraudster")


def test_a_voice_on_a_watchlist_raises_one_alert_whoever_it_claims_to_be(client, clips, watched):
    heard, (alert,) = alerts_of(client, at_rate(clips["impostor"], 8_000))
    assert (alert.alert["kind"], alert.alert["speaker"], alert.alert["watchlists"]) == (
        "watchlist",
        "fraudster",
        ["fraud"],
    )
    assert (heard[-1].speaker, heard[-1].decision, heard[-1].alerts) == ("owner", "reject", ["watchlist"])
    assert alerts_of(client, clips["owner"])[1] == []


def test_a_new_enrolment_is_compared_with_the_watchlists(daemon, client, watched):
    events = client.subscribe()
    assert "matches fraudster, who is on the watchlist fraud" in daemon.run("enroll", "alias", CLIPS["impostor"]).stdout
    event = events.receive(30)
    assert (event.type, event.source, event.speaker, event.alert["speaker"]) == (
        "alert",
        "enrolment",
        "alias",
        "fraudster",
    )
    assert "alert" not in daemon.run("enroll", "alias", CLIPS["owner"], "--replace").stdout
    assert "alert" not in daemon.run("enroll", "fraudster", CLIPS["impostor"], "--add").stdout
    assert client.speaker("fraudster")["watchlists"] == ["fraud"]
    client.delete("alias")


def take_over(client, clips, repeats):
    start = np.tile(clips["owner"].samples, repeats)
    return *alerts_of(client, Audio(np.r_[start, clips["impostor"].samples], 16_000)), len(start) / 16_000


@pytest.mark.parametrize("repeats", [1, 6])
def test_another_voice_taking_over_withdraws_the_accept(client, clips, repeats):
    heard, _, change_s = take_over(client, clips, repeats)
    assert change_s - 1 < max(event.audio_s for event in heard if event.decision == "accept") < change_s + 5


def test_a_long_good_start_does_not_hide_a_speaker_change(client, clips):
    heard, (alert,), change_s = take_over(client, clips, 6)
    assert alert.alert["kind"] == "speaker_change"
    assert change_s < alert.audio_s < change_s + 8
    assert heard[-1].decision == "reject"


@pytest.mark.parametrize("codec", ["mu-law", "gsm", "opus"])
@pytest.mark.parametrize("claim", ["owner", None])
def test_a_replay_of_the_enrolment_is_never_accepted(client, clips, codec, claim):
    part = at_rate(clips["enrolment"], 8_000).samples[51_234:][:64_000]
    heard, (alert,) = alerts_of(client, Audio(round_trip(part, 8_000, codec, 12_000), 8_000), claim)
    assert (alert.alert["kind"], alert.alert["speaker"]) == ("replay", "owner")
    assert "accept" not in {event.decision for event in heard}
    assert heard[-1].decision == "reject"


def test_a_late_claim_finds_a_replay_that_came_earlier(client, clips):
    client.enrol("other", [(16_000, s16(clips["impostor-enrolment"]))])
    stream = client.open(16_000, "other")
    stream.send(s16(clips["enrolment"])[:320_000] + s16(clips["owner"])[:200_000])
    stream.sync()
    late = client.claim(stream.id, "owner")
    assert (late.decision, late.alerts) == ("reject", ["replay"])
    stream.close()
    client.delete("other")


def test_an_enrolment_that_holds_two_voices_is_refused(client, clips):
    first, second = (s16(clips[name])[:480_000] for name in ("enrolment", "impostor-enrolment"))
    for parts, cause in (([first + second], "two voices"), ([first, second], "another voice")):
        with pytest.raises(DaemonError, match=cause):
            client.enrol("pair", [(16_000, pcm) for pcm in parts])
    assert client.enrol("pair", [(16_000, first + second)], force=True)["speaker"]["speech_s"] > 20
    client.delete("pair")


def speak_until(stream, pcm, done):
    for start in range(0, len(pcm), 8_000):
        if done.wait(0.5 if start == 0 else 0.02):
            return
        stream.send(pcm[start : start + 8_000])
        stream.sync()


def test_a_speaker_is_enrolled_from_a_live_call(daemon, client, clips):
    def enrol(pcm):
        with daemon.client() as caller:
            stream, done = caller.open(16_000, identify=True), threading.Event()
            (speaking := threading.Thread(target=speak_until, args=(stream, pcm, done))).start()
            try:
                return client.enrol_from_call("caller", stream.id, speech_s=16), stream.id
            finally:
                done.set()
                speaking.join()
                assert "replay" not in stream.close().alerts

    with pytest.raises(DaemonError, match="another voice may have taken over"):
        enrol(s16(clips["owner"]) + s16(clips["impostor-enrolment"]))
    assert 15 < enrol(s16(clips["impostor-enrolment"]))[0]["speaker"]["speech_s"] < 20
    assert daemon.run("verify", "caller", CLIPS["impostor"]).returncode == 0
    client.delete("caller")


@pytest.mark.parametrize("count", [1, 5, 6, 20, 64])
def test_the_change_kernel_agrees_with_plain_numpy(count):
    rng = np.random.default_rng(count)
    units, weights = rng.normal(0.2, 1, (count, 50)), rng.uniform(20, 80, count)
    units[-3:] += rng.normal(0, 1, 50)
    units /= np.linalg.norm(units, axis=1, keepdims=True)

    def drop(seconds):
        old, new = slice(-seconds), slice(-seconds, None)
        earlier, recent = (weights[part] / weights[part].sum() for part in (old, new))
        move, chance = recent @ units[new] - earlier @ units[old], earlier @ earlier + recent @ recent
        variance = np.trace(np.cov(units[old].T, aweights=earlier))
        habits = units[old].T @ units[old]
        habitual = move @ habits @ np.linalg.solve(habits + np.eye(50), move)
        counted = (move @ move - chance * variance - HABIT_SHARE * habitual) * (OUTBURST_SHARE if seconds == 2 else 1)
        return counted / np.sqrt(chance + DRIFT + UNSEEN * earlier @ earlier)

    tried = [(drop(seconds), seconds) for seconds in RECENT_S if count - seconds >= LEAST_EARLIER_S]
    rows = (units * weights[:, None]).astype(np.float32)
    assert greatest_drop(rows @ rows.T) == pytest.approx(max([(0, 0), *tried]), abs=1e-4)
