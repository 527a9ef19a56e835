"""A real daemon process, over its sockets."""

import itertools
import stat
import threading
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

from speakerd_client import Client, DaemonError, NoDaemonError
from support import CLIPS, TOLERANCE, Daemon, at_rate, on_disk, play, roster_of, run, s16, until_end, wait_for

CONTRACT = {
    "v",
    "type",
    "stream",
    "seq",
    "time",
    "speaker",
    "llr",
    "decision",
    "scores",
    "audio_s",
    "speech_s",
    "handset",
}


@pytest.fixture
def context():
    yield (made := zmq.Context())
    made.destroy(0)


def call(client, audio, claim="owner", **options):
    stream = client.open(audio.rate, claim, **options)
    stream.send(s16(audio))
    return stream


def ask(socket, request):
    socket.send(request if isinstance(request, bytes) else msgpack.packb(request))
    assert socket.poll(30_000)
    return msgpack.unpackb(socket.recv())


def test_events_on_the_wire_follow_the_contract(client, context, clips):
    status, subscriber, control = client.status(), context.socket(zmq.SUB), context.socket(zmq.REQ)
    subscriber.connect(status["events"])
    subscriber.subscribe(b"")
    subscriber.subscribe(b"subscribed/x")
    control.connect(status["control"])
    assert ask(control, {"op": "subscribed", "token": "x"})["ok"]

    call(client, clips["owner"], stream="Zoë 1").close()

    events = []
    while not events or events[-1]["type"] != "end":
        assert subscriber.poll(30_000)
        topic, body = subscriber.recv_multipart()
        events.append(msgpack.unpackb(body))
        assert topic.decode() == f"{events[-1]['type']}/Zoë 1/"
    assert all(set(event) >= CONTRACT for event in events)
    assert events[0]["type"] == "start"
    for kind in ("start", "score", "decision", "end"):
        numbers = [event["seq"] for event in events if event["type"] == kind]
        assert numbers == list(range(max(1, len(numbers))))
    steps = np.diff([event["audio_s"] for event in events if event["type"] == "score"])
    assert np.median(steps) == 0.25
    assert len(steps) + 1 >= 4 * events[-1]["speech_s"]
    assert events[-1]["audio_s"] == clips["owner"].seconds
    assert (events[-1]["speaker"], events[-1]["decision"], events[-1]["reason"]) == ("owner", "accept", "closed")


@pytest.mark.parametrize("pcm", [b"", b"\x01", bytes(700), bytes(80_000)], ids=len)
def test_a_stream_where_nobody_spoke_ends_undecided(client, pcm):
    events = client.subscribe()
    stream = client.open(8_000, "owner")
    stream.send(pcm)
    end = stream.close()
    assert [event.type for event in until_end(events)] == ["start", "end"]
    assert (end.speaker, end.llr, end.decision, end.speech_s) == ("owner", None, "undecided", 0)
    assert end.audio_s == len(pcm) // 2 / 8_000


def test_many_streams_in_odd_packets_score_as_the_engine_does_alone(client, engine, owner, clips):
    audio = [at_rate(clips[name], rate) for name in ("owner", "impostor") for rate in (8_000, 16_000, 48_000)]
    events = client.subscribe()
    streams = [client.open(each.rate, "owner", encoding="f32") for each in audio * 3]
    packets = [
        [pcm[i : i + 1_001 + 64 * n] for i in range(0, len(pcm), 1_001 + 64 * n)]
        for n, pcm in enumerate(each.samples.tobytes() for each in audio * 3)
    ]
    for turn in itertools.zip_longest(*packets, fillvalue=b""):
        for stream, packet in zip(streams, turn, strict=True):
            stream.send(packet)
    ends = [stream.close() for stream in streams]

    alone = [play(engine, roster_of(owner=owner), [(each.rate, [each.samples])])[0][-1].llr for each in audio]
    assert [end.llr for end in ends] == pytest.approx(alone * 3, abs=TOLERANCE)
    assert len(until_end(events, len(streams))) > 40 * len(streams)
    assert events.lost == 0


def test_a_claim_during_a_call_counts_what_was_said(client, clips):
    client.enrol("other", [(16_000, s16(clips["impostor-enrolment"]))])
    stream = call(client, clips["owner"], claim=None)
    found = stream.sync()
    wrong = client.claim(stream.id, "other")
    right = client.claim(stream.id, "owner")
    assert (found.speaker, found.claimed, found.decision) == ("owner", False, "accept")
    assert (wrong.speaker, wrong.claimed, wrong.decision) == ("other", True, "reject")
    assert right.llr == pytest.approx(found.llr, abs=TOLERANCE)
    assert [(event.stream, event.decision) for event in client.snapshot()] == [(stream.id, "accept")]
    stream.close()
    client.delete("other")
    assert client.snapshot() == []


def test_deleting_a_speaker_withdraws_their_accept_and_erases_their_audio(daemon, client, clips):
    pcm = s16(clips["impostor-enrolment"])
    client.enrol("leaver", [(16_000, pcm)])
    stream = call(client, clips["impostor"], "leaver")
    assert stream.sync().decision == "accept"
    assert on_disk(daemon.data_dir, pcm)
    client.delete("leaver")
    assert (stream.sync().llr, stream.close().decision) == (None, "undecided")
    assert not on_disk(daemon.data_dir, pcm)


def test_a_long_silence_can_be_made_to_clear_the_evidence(client, clips):
    stream = call(client, clips["owner"], forget_after_s=5)
    assert stream.sync().decision == "accept"
    stream.send(bytes(6 * 32_000))
    assert (stream.sync().llr, stream.sync().decision) == (None, "undecided")
    stream.send(s16(clips["impostor"]))
    assert stream.close().decision == "reject"


def test_a_subscriber_that_never_reads_holds_nobody_up(client, context, clips):
    stalled = context.socket(zmq.SUB)
    stalled.rcvhwm, stalled.rcvbuf = 1, 1024
    stalled.connect(client.status()["events"])
    stalled.subscribe(b"")
    events, count = client.subscribe(), 12_000  # more events than the daemon queues for one subscriber
    ends = 0
    for _ in range(count):
        client.open(8_000).close()
        ends += sum(event.type == "end" for event in events.waiting())
    assert call(client, clips["owner"]).close().decision == "accept"
    until_end(events, count + 1 - ends)
    assert events.lost == 0


@pytest.mark.parametrize(
    ("socket_name", "request_", "cause"),
    [
        ("control", b"\xc1\xff", "bad request"),
        ("control", b"", "bad request"),
        ("control", [1, 2], "Expected `object`"),
        ("control", {"op": "explode"}, "explode"),
        ("control", {"op": "show", "nmae": "x"}, "nmae"),
        ("control", {"op": "show", "name": "absent"}, "nobody is enrolled as 'absent'"),
        ("control", {"op": "enrol", "name": "a\x1b[2J"}, "no control characters"),
        ("control", {"op": "enrol", "name": "x" * 129}, "1 to 128 characters"),
        ("control", {"op": "enrol", "name": "x"}, "no speech"),
        ("control", {"op": "enrol", "name": "x", "recordings": [{"rate": 8000, "pcm": b"1"}]}, "odd number"),
        ("control", {"op": "enrol", "name": "x", "recordings": [{"rate": 8000, "pcm": bytes(10**7)}]}, "at most 600 s"),
        ("control", {"op": "enrol", "name": "owner"}, "already enrolled"),
        ("control", {"op": "close", "stream": "absent"}, "no live stream"),
        ("control", {"op": "claim", "stream": "later", "name": "absent"}, "nobody is enrolled"),
        ("control", {"op": "allot", "stream": "x", "payloads": ["96=amr"]}, "not one of PCMU"),
        ("control", {"op": "watchlist", "list": "x", "name": "owner", "listed": False}, "not on the watchlist"),
        ("control", {"op": "verify", "file": {"content": b"text", "name": "a.wav"}}, "a.wav: not an audio file"),
        ("control", {"op": "enrol", "name": "x", "expires": 1.0}, "already expired"),
        ("control", {"op": "grant", "name": "x", "public": "short", "may": ["admin"]}, "$.public"),
        ("audio", {"op": "open", "rate": 1}, "$.rate"),
        ("audio", {"op": "open", "rate": 8000, "stream": "a/b"}, "no '/'"),
        ("audio", {"op": "open", "rate": 8000, "claim": "absent"}, "nobody is enrolled"),
        ("audio", {"op": "close", "stream": "absent"}, "no open stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_answered_with_its_cause(client, context, socket_name, request_, cause):
    socket = context.socket(zmq.DEALER)
    socket.connect(client.status()[socket_name])
    reply = ask(socket, request_)
    assert reply["ok"] is False
    assert cause in reply["error"]


def test_one_connection_cannot_touch_anothers_stream(client, context, clips):
    stream, stranger = client.open(16_000, "owner", stream="mine"), context.socket(zmq.DEALER)
    stranger.connect(client.status()["audio"])
    stranger.send_multipart([b"mine", s16(clips["owner"])])
    assert "already open" in ask(stranger, {"op": "open", "rate": 8000, "stream": "mine"})["error"]
    assert not ask(stranger, {"op": "close", "stream": "mine"})["ok"]
    assert stream.close().audio_s == 0


def test_by_default_only_the_owner_can_reach_anything(daemon, client):
    status = client.status()
    for url in (status["control"], status["events"], status["audio"]):
        assert url.startswith("ipc://")
        assert stat.S_IMODE(Path(url.removeprefix("ipc://")).parent.stat().st_mode) == 0o700
    assert stat.S_IMODE((daemon.data_dir / "speakers.sqlite").stat().st_mode) == 0o600


def test_a_daemon_refuses_to_listen_where_it_should_not(daemon, client, tmp_path):
    (kept := tmp_path / "notes.txt").write_text("kept")
    for result, cause in [
        (run("serve", "--events", "tcp://0.0.0.0:*"), "need a listed key"),
        (run("serve", "--control", client.status()["control"]), "in use"),
        (run("serve", "--control", f"ipc://{kept}"), "in use"),
        (run("serve", "--rtp", "0.0.0.0:0"), "needs --allow"),
        (run("serve", "--audiosocket", "0.0.0.0:0"), "needs --allow"),
        (daemon.run("serve"), "already running"),
    ]:
        assert result.returncode == 2
        assert cause in result.stderr
    assert kept.read_text() == "kept"
    assert client.status()["speakers"] == 1


def test_tcp_a_default_claim_limits_idleness_and_shutdown(data_dir, clips):
    addresses = [part for name in ("events", "control", "audio") for part in (f"--{name}", "tcp://127.0.0.1:*")]
    with (
        Daemon(data_dir, *addresses, "--claim", "owner", "--max-streams", 2, "--idle-s", 2) as daemon,
        Client() as client,
    ):
        client.enrol("owner", [(16_000, s16(clips["enrolment"]))])
        events = client.subscribe()
        call(client, clips["owner"], claim=None)
        client.open(8_000)
        with pytest.raises(DaemonError, match="limit of 2 streams"):
            client.open(8_000)
        refused, *ends = [event for event in until_end(events, 3) if event.type == "end"]
        assert (refused.reason, refused.problem) == ("refused", "the daemon is at its limit of 2 streams")
        assert {(end.reason, end.claimed, end.decision) for end in ends} == {
            ("idle", True, d) for d in ("accept", "undecided")
        }

        client.open(8_000)
        daemon.process.terminate()
        assert until_end(events)[-1].reason == "shutdown"
        assert daemon.process.wait(30) == 0
        with pytest.raises(NoDaemonError):
            client.status()


def test_the_daemon_plays_files_in_real_time_and_enrolments_survive_a_kill(tmp_path, clips):
    data_dir = tmp_path / ("long " * 30)  # too long for the path of a socket
    with Daemon(data_dir) as daemon, daemon.client() as client:
        client.enrol("owner", [(16_000, s16(clips["enrolment"]))])
        daemon.process.kill()
    with Daemon(data_dir, "--file", CLIPS["owner"], "--file", CLIPS["impostor"]) as daemon, daemon.client() as client:
        wait_for(lambda: [event.decision for event in client.snapshot()] == ["accept", "reject"])
        assert client.snapshot()[0].audio_s <= client.status()["uptime_s"]


def test_a_request_ends_when_its_daemon_dies(data_dir, clips):
    with Daemon(data_dir) as daemon, Client() as client:
        stream = client.open(16_000)
        stream.send(s16(clips["enrolment"]) * 4)
        threading.Timer(0.05, daemon.process.kill).start()
        with pytest.raises(NoDaemonError, match="went away"):
            stream.close()
