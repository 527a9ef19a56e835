"""Running unattended: systemd, reloads, workers, overload and faults."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import speakerd
from speakerd.cli.connect import connect
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Rules
from speakerd.ingest.pcm import Format
from speakerd.service.desk import Desk, Order, Setup, Start, Tick
from speakerd.service.lane import Lane
from speakerd_client import AsyncClient, DaemonError
from support import (
    CLIPS,
    COMMAND,
    TOLERANCE,
    Daemon,
    assert_error,
    at_rate,
    http,
    json_lines,
    run,
    s16,
    until_end,
    wait_for,
)

UNITS = Path(__file__).parents[1] / "systemd"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


@needs_systemd
@pytest.mark.parametrize(("name", "exposure"), [("speakerd.service", 20), ("speakerd-mic.service", 75)])
def test_systemd_accepts_the_units_and_finds_them_hardened(tmp_path, name, exposure):
    (unit := tmp_path / name).write_text(re.sub(r"=\S+/bin/speakerd", f"={sys.executable}", (UNITS / name).read_text()))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, name in verified.stderr) == (0, False), verified.stderr
    command = ["systemd-analyze", "security", "--offline=true", f"--threshold={exposure}", unit]
    assert subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0


def test_the_example_configuration_passes_the_doctor_which_finds_faults(daemon, tmp_path):
    (config := tmp_path / "speakerd.toml").write_text(re.sub(r":\d{4}", ":0", (UNITS / "speakerd.toml").read_text()))
    well = run("doctor", "--config", config, "--data-dir", tmp_path / "new")
    assert (well.returncode, well.stdout.count("ok  ")) == (0, 4), well.stdout
    assert "the daemon scores within" in daemon.run("doctor").stdout

    (tmp_path / "speakers.sqlite").write_bytes(b"damaged" * 1000)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        faults = ["--bundle", tmp_path, "--device", "absent", "--http", f"127.0.0.1:{taken.getsockname()[1]}"]
        ill = run("doctor", "--data-dir", tmp_path, *faults)
    assert (ill.returncode, ill.stdout.count("FAIL")) == (1, 4), ill.stdout


class Notified:
    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("")
        self.environment = {"NOTIFY_SOCKET": f"@{self.socket.getsockname()[1:].decode()}", "WATCHDOG_USEC": "2000000"}

    def within(self, seconds, until=None):
        messages, deadline = [], time.monotonic() + seconds
        with suppress(TimeoutError):
            while until not in messages:
                self.socket.settimeout(max(deadline - time.monotonic(), 1e-3))
                messages.append(self.socket.recv(1024).decode())
        return messages


def test_two_workers_under_systemd_stall_die_reload_and_stop(data_dir, clips):
    notified, pcm = Notified(), s16(clips["owner"])
    with (
        Daemon(data_dir, "--workers", 2, "--http", "127.0.0.1:0", env=notified.environment) as daemon,
        daemon.client() as client,
    ):
        assert notified.within(30, "WATCHDOG=1") == ["READY=1", "WATCHDOG=1"]
        client.enrol("owner", files=[CLIPS["enrolment"]])
        events, streams, workers = (
            client.subscribe(),
            [client.open(16_000, "owner") for _ in range(2)],
            client.status()["workers"],
        )
        for stream in streams:
            stream.send(pcm)
        assert streams[0].sync().llr == pytest.approx(streams[1].sync().llr, abs=TOLERANCE)

        os.kill(workers[0], signal.SIGSTOP)
        notified.within(2)
        assert notified.within(2) == []
        os.kill(workers[0], signal.SIGKILL)
        end = until_end(events)[-1]
        assert (end.stream, end.reason, end.decision, end.problem) == (
            streams[0].id,
            "error",
            "undecided",
            "its worker died",
        )
        assert streams[1].sync().decision == "accept"
        assert client.verify_file("owner", CLIPS["owner"]).decision == "accept"
        assert len(set(workers + client.status()["workers"])) == 3
        assert notified.within(30, "WATCHDOG=1") == ["WATCHDOG=1"]

        daemon.process.send_signal(signal.SIGHUP)
        assert any(re.fullmatch(r"RELOADING=1\nMONOTONIC_USEC=\d+", each) for each in notified.within(30, "READY=1"))
        children = psutil.Process(daemon.process.pid).children()
        daemon.process.terminate()
        assert "STOPPING=1" in notified.within(30, "STOPPING=1")
        assert (until_end(events, 2)[-1].reason, daemon.process.wait(30)) == ("shutdown", 0)
        wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert all("event" in line for line in json_lines(daemon.log.read_text()))


def test_a_reload_takes_new_settings_or_a_new_bundle_and_drops_no_call(data_dir, tmp_path, other_bundle, clips):
    (config := tmp_path / "speakerd.toml").write_text("")
    with Daemon(data_dir, "--config", config) as daemon, daemon.client() as client:
        client.enrol("owner", files=[CLIPS["enrolment"]])
        events, stream, first = client.subscribe(), client.open(16_000, "owner"), client.status()
        stream.send(s16(clips["owner"]))
        before = stream.sync()

        for text, cause in (
            ("false_acept = 0.1", "did you mean"),
            ("workers = 2", "needs a restart"),
            ('bundle = "x"', "not a bundle"),
        ):
            config.write_text(text)
            assert_error(daemon.run("reload"), cause)
        config.write_text('false_accept = "min-cost"\nmax_streams = 1')
        assert daemon.run("reload").returncode == 0
        assert client.status()["thresholds"] != first["thresholds"]
        assert "limit of 1" in client.status()["refusing"]
        assert stream.sync().llr == before.llr

        config.write_text(f'bundle = "{other_bundle}"')
        client.request("reload")
        assert client.status()["bundle"] != first["bundle"]
        wait_for(lambda: not client.status()["rebuilding"])
        stream.send(s16(clips["owner"]))
        end = stream.close()
        assert (end.decision, end.audio_s) == ("accept", pytest.approx(2 * clips["owner"].seconds))
        assert ([event.type for event in until_end(events)].count("start"), events.lost) == (1, 0)


def test_after_a_change_of_bundle_calls_open_at_once_and_are_scored_as_their_speakers_are_rebuilt(
    data_dir, other_bundle, clips
):
    names, pcm = [f"owner {n}" for n in range(12)], s16(clips["owner"])
    with Daemon(data_dir) as daemon, daemon.client() as client:
        for name in names:
            client.enrol(name, files=[CLIPS["enrolment"]])
    with Daemon(data_dir, "--bundle", other_bundle) as daemon, daemon.client() as client:
        streams = [client.open(16_000, name) for name in reversed(names)]
        assert client.status()["rebuilding"]
        for stream in streams:
            stream.send(pcm)
        assert streams.pop().close().decision == "accept"
        wait_for(lambda: [event.decision for event in client.snapshot()] == ["accept"] * len(streams))
        with pytest.raises(DaemonError, match="nobody is enrolled"):
            client.open(16_000, "a stranger")
        priorities = [os.getpriority(os.PRIO_PROCESS, each.id) for each in psutil.Process(daemon.process.pid).threads()]
        assert sum(each > priorities[0] for each in priorities) == 1


def test_past_capacity_new_calls_are_refused_with_an_event_and_the_rest_keep_up(data_dir, clips):
    """The scorers that are off by default make a small capacity."""
    pcm = s16(at_rate(clips["owner"], 8_000))

    async def flood(url):
        async with AsyncClient(url) as client:
            await client.enrol("owner", files=[CLIPS["enrolment"]])
            streams = [await client.open(8_000, "owner")]
            streams += await asyncio.gather(*(client.open(8_000, "owner") for _ in range(499)))
            events, ends, lags, started = await client.subscribe(), [], [], time.monotonic()
            for step in range(480):
                for stream in streams:
                    await stream.send(pcm[step % 40 * 4_000 :][:4_000])
                with suppress(DaemonError):
                    await client.open(8_000, stream=f"late-{step}")
                while event := await events.receive(started + (step + 1) / 4 - time.monotonic()):
                    ends += [event] * (event.type == "end")
                lags.append(step / 4 - max(event.audio_s for event in await client.snapshot()))
                keeping_up = len(lags) > 20 and lags[-1] <= min(lags[-20], max(lags) - 0.5)
                if {"refused", "overload"} <= {end.reason for end in ends} and keeping_up:
                    return ends
        pytest.fail(f"it did not catch up, having ended {len(ends)}; the lags were {lags[::20]}")

    with Daemon(data_dir, "--scorers", "all") as daemon, daemon.client() as client:
        ends = asyncio.run(flood(client.status()["control"]))
    assert all(end.decision == "undecided" and "capacity" in end.problem for end in ends)


@pytest.mark.parametrize(
    ("capacities", "left"),
    [
        ([110] * 20, 100),
        ([110] * 4 + [0, 5] + [110] * 14, 100),
        ([80] * 6 + [72] * 14, 68),
        ([80] * 6 + [40] * 14, 34),
    ],
    ids=["catching up", "a second stall", "a little slower afterwards", "much slower afterwards"],
)
def test_calls_that_are_behind_are_ended_only_while_the_worker_loses_ground(capacities, left):
    lane, calls = Lane(worker=None), 100
    lane.behind = True
    for pulse, capacity in enumerate(capacities):
        for _ in range(2 * capacity):  # blocks in half a second
            lane.schedule(object())
            lane.batch()
        calls = lane.kept(calls, pulse / 2)
    assert calls == left


@pytest.mark.parametrize("stage", ["tokenizer", "judging"])
def test_an_exception_in_one_stream_ends_no_other(engine, clips, daemon, stage):
    desk, pcm = Desk(Setup(engine.bundle, tuple(engine.scorers), daemon.data_dir, None, None)), s16(clips["owner"])
    start = Start(Format(16_000, "s16"), None, True, 0, 0, set())
    reports = desk.tick(
        Tick([Order(key, start, "owner", pcm, True, False) for key in range(3)], [], Rules(), 0)
    ).reports
    hearing = desk._seats[1].stream.hearing
    setattr(*((hearing, "tokenizer") if stage == "tokenizer" else (hearing.heard, "memos")), None)
    while any(report.ready for report in reports.values()):
        reports = desk.tick(
            Tick([Order(key, None, "owner", b"", True, False) for key in reports], [], Rules(), 0)
        ).reports
    desk.close()
    assert {key: report.verdict.decision for key, report in reports.items()} == {0: "accept", 2: "accept"}


def test_metrics_count_calls_and_name_nobody(daemon, client):
    client.verify_file("owner", CLIPS["owner"])
    status, text = http(daemon, "/metrics", daemon.token("http"))
    samples = {
        (s.name, *s.labels.values()): s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    assert (status, samples["speakerd_streams", "file"], samples["speakerd_llr_count",]) == (200, 0, 1)
    assert (
        samples["speakerd_decisions_total", "accept"]
        == samples["speakerd_streams_ended_total", "accept", "closed"]
        == 1
    )
    assert samples["speakerd_lag_seconds_count",] > 40
    assert "owner" not in text


def test_kernels_are_cached_where_the_unit_says_and_not_in_the_install(tmp_path):
    shutil.copytree(Path(speakerd.__file__).parent, tmp_path / "speakerd", ignore=shutil.ignore_patterns("__pycache__"))
    code = "import numpy; from speakerd.engine.scorers.vectors import closest_of as f; f(numpy.ones((1, 2), 'f4'))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", f"{code}; print(f.stats.cache_hits.total())"]
    assert [subprocess.check_output(command, cwd=tmp_path, env=environment) for _ in range(2)] == [b"0\n", b"1\n"]
    assert not list((tmp_path / "speakerd").rglob("__pycache__"))


def test_a_command_keeps_no_telemetry(tmp_path):
    """ONNX Runtime would queue it in the home folder. It passes over machines whose environment says CI."""
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "SPEAKERD_DATA_DIR": str(tmp_path / "data")}
    subprocess.run([*COMMAND, "enroll", "owner", CLIPS["enrolment"]], env=environment, check=True)
    assert not list(home.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_what_root_writes_in_the_data_folder_of_a_service_is_given_to_the_service(data_dir, tmp_path):
    data_dir.mkdir()
    os.chown(data_dir, 1234, 1234)
    for path in (data_dir / "notes", tmp_path / "secret"):
        path.touch()
    (data_dir / "http.token").symlink_to(tmp_path / "secret")
    assert run("tokenizer", "extra", CLIPS["enrolment"].parent).returncode == 0
    assert run("enroll", "owner", CLIPS["enrolment"]).returncode == 0
    kept = {path.name for path in data_dir.rglob("*") if path.stat().st_uid != 1234}
    assert kept == {"notes", "http.token"}
    assert (data_dir / "bundle" / "manifest.json").exists()


def test_a_command_outlasts_a_stall_such_as_the_first_run_s_compiling(data_dir, monkeypatch):
    listen, stalls = Engine.listen, []

    def stalling(engine, streams):
        time.sleep(stalls.pop() if stalls else 0)
        return listen(engine, streams)

    monkeypatch.setattr(Engine, "listen", stalling)
    with connect(None, data_dir, None) as client:
        stalls.append(7)
        stream = client.open(8_000, identify=True)
        for _ in range(12):
            stream.send(bytes(8_000))
            time.sleep(0.5)
        end = stream.close()
    assert (end.reason, end.audio_s) == ("closed", 6)
