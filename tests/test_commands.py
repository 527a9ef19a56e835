"""The command line, as a user runs it."""

import csv
import json
import os
import pty
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import soundfile

from support import CLIPS, COMMAND, TOLERANCE, assert_error, at_rate, json_lines, run, until_end, wait_for


@pytest.fixture
def silence(tmp_path):
    soundfile.write(path := tmp_path / "silence.wav", np.zeros(40_000), 8_000)
    return path


def test_the_demo_tells_the_voices_apart_and_leaves_nothing(data_dir):
    result = run("demo", "--speed", 100)
    assert result.returncode == 0, result.stderr
    assert "synthetic" in result.stdout
    assert result.stdout.index("accept: this is owner") < result.stdout.index("reject: this is not owner")
    assert not data_dir.exists()


def test_enrol_and_verify_need_no_running_daemon():
    assert_error(run("identify", CLIPS["owner"]), "nobody is enrolled yet")
    enrolled = run("enroll", "Zoe\u0308", CLIPS["enrolment"])
    assert enrolled.stdout.startswith("enrolled Zoë: ")
    assert "quality good" in enrolled.stdout
    assert enrolled.stderr.count("speech") >= 3
    assert run("verify", "Zoë", CLIPS["owner"]).returncode == 0


def test_exit_codes(daemon, silence):
    files = [CLIPS["owner"], CLIPS["impostor"], silence]
    assert [daemon.run("verify", "owner", file).returncode for file in files] == [0, 1, 3]
    results = [daemon.run("identify", file) for file in files]
    assert [result.returncode for result in results] == [0, 1, 3]
    assert [result.stdout.splitlines()[-1].split(":")[0] for result in results] == ["accept", "unknown", "undecided"]
    assert_error(daemon.run("verify", "absent", silence), "nobody is enrolled as 'absent'")
    assert_error(daemon.run("verify", "owner", __file__), "not an audio file")
    assert_error(daemon.run("verify", "owner"), "either a file or --mic")
    assert_error(daemon.run("verify", "owner", silence, "--false-accept", 0.001), "the running daemon decides at")


def test_verify_uses_the_running_daemon_and_prints_its_events(daemon, client):
    events = client.subscribe()
    printed = json_lines(daemon.run("verify", "owner", CLIPS["owner"], "--json").stdout)
    assert printed == [vars(event) for event in until_end(events)]


def test_on_a_terminal_the_score_moves_along_a_scale(daemon):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "verify", "owner", CLIPS["owner"], "--data-dir", daemon.data_dir]
    with subprocess.Popen(command, stdout=terminal), open(screen, "rb", buffering=0) as reader:
        shown = b""
        while b"of speech" not in shown:
            shown += reader.read(4096)
    os.close(terminal)
    assert shown.decode().count("●") > 20
    assert shown.count(b"\n") <= 2


def test_enrolment_is_refused_added_to_and_replaced_only_when_asked(daemon, client, clips, tmp_path, silence):
    soundfile.write(short := tmp_path / "short.wav", clips["owner"].samples[:64_000], 16_000)
    assert_error(daemon.run("enroll", "ann", short), "enrolment needs 8 s")
    assert daemon.run("enroll", "ann", CLIPS["owner"], short).returncode == 0
    first = client.speaker("ann")

    assert_error(daemon.run("enroll", "ann", CLIPS["impostor"]), "--add or --replace")
    assert_error(daemon.run("enroll", "ann", silence, "--replace"), "no speech")
    assert_error(daemon.run("enroll", "ann", silence, "--add"), "no new speech")
    assert_error(daemon.run("enroll", "ann", short, "--add"), "no new speech")
    assert_error(daemon.run("enroll", "ann", CLIPS["impostor"], "--add"), "another voice")
    assert client.speaker("ann") == first

    added = json.loads(daemon.run("enroll", "ann", CLIPS["enrolment"], "--add", "--json").stdout)["speaker"]
    assert (first["recordings"], added["recordings"]) == (2, 3)
    assert added["speech_s"] > first["speech_s"] + 15
    assert "add more speech" in daemon.run("enroll", "ann", CLIPS["impostor"], "--replace").stdout
    assert daemon.run("verify", "ann", CLIPS["owner"]).returncode == 1
    client.delete("ann")


def test_speakers_round_trip_through_an_export(daemon, client, tmp_path):
    names, archive = ["../x", "=1+1 <b>Zoë</b> [red]"], tmp_path / "voices.zip"
    for name in names:
        client.enrol(name, client.recordings("owner"), expires=4e9)
    assert daemon.run("watchlist", "add", "fraud", names[0]).returncode == 0
    assert daemon.run("speakers", "export", archive, *names).returncode == 0
    assert_error(daemon.run("speakers", "export", archive), "File exists")
    assert_error(daemon.run("speakers", "import", archive), "nothing was imported")
    assert_error(run("speakers", "import", CLIPS["owner"]), "not a speakerd export")
    assert archive.stat().st_mode & 0o077 == 0
    assert sorted(zipfile.ZipFile(archive).namelist()) == ["1/1.wav", "2/1.wav", "speakers.json"]

    assert run("speakers", "import", archive).returncode == 0
    assert [(each["name"], each["expires"]) for each in json_lines(run("speakers", "list", "--json").stdout)] == [
        (name, 4e9) for name in names
    ]
    assert run("watchlist", "list").stdout == f"fraud\t{names[0]}\n"
    assert run("watchlist", "remove", "fraud", names[0]).returncode == 0
    assert run("watchlist", "list").stdout == ""
    there, here = (json_lines(r("verify", names[1], CLIPS["owner"], "--json").stdout)[-1] for r in (run, daemon.run))
    assert there["llr"] == pytest.approx(here["llr"], abs=TOLERANCE)

    assert names[1] in daemon.run("speakers", "show", names[1]).stdout
    for name in names:
        assert daemon.run("speakers", "delete", name).returncode == 0
    assert daemon.run("speakers", "list").stdout.split()[0] == "owner"
    assert_error(daemon.run("speakers", "delete", names[0]), "nobody is enrolled as")


def test_watch_shows_streams_that_began_before_it_and_after(daemon, client, tmp_path):
    assert_error(run("watch"), "no daemon is running")
    early, out = client.open(8_000, stream="early"), tmp_path / "watched"
    command = [*COMMAND, "watch", "--json", "--data-dir", daemon.data_dir]
    with out.open("w") as file, subprocess.Popen(command, stdout=file) as watcher:
        try:
            wait_for(lambda: "early" in out.read_text())
            early.close()
            daemon.run("verify", "owner", CLIPS["owner"])
            wait_for(lambda: out.read_text().count('"end"') == 2)
        finally:
            watcher.terminate()
    assert [event["decision"] for event in json_lines(out.read_text()) if event["type"] == "end"] == [
        "undecided",
        "accept",
    ]


def test_score_writes_what_the_daemon_would_have_known(daemon, clips, tmp_path, silence):
    soundfile.write(tmp_path / "narrow.wav", *at_rate(clips["impostor"], 8_000))
    soundfile.write(tmp_path / "high.flac", *at_rate(clips["owner"], 44_100))
    tests = {"own": CLIPS["owner"], "narrow": "narrow.wav", "high": "high.flac", "silent": "silence.wav"}
    (tmp_path / "enroll.tsv").write_text(f"model\tpath\nowner\t{CLIPS['enrolment']}\nmute\tsilence.wav\n")
    (tmp_path / "tests.tsv").write_text("test\tpath\n" + "".join(f"{name}\t{path}\n" for name, path in tests.items()))
    (tmp_path / "trials.tsv").write_text("model\ttest\nmute\town\n" + "".join(f"owner\t{name}\n" for name in tests))

    result = run("score", tmp_path, tmp_path / "out.tsv", "--seconds", "10,3,30")

    assert result.returncode == 0, result.stderr
    with (tmp_path / "out.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert list(rows[0]) == ["model", "test", "seconds", "llr", "gmm", "snp", "embedding", "wideband"]
    assert len(rows) == 15
    heard = {
        name: json_lines(daemon.run("verify", "owner", tmp_path / path, "--json").stdout)
        for name, path in tests.items()
    }
    for row in rows:
        if row["model"] == "mute" or row["test"] == "silent":
            assert row["llr"] == row["gmm"] == row["snp"] == ""
            continue
        known = [event for event in heard[row["test"]] if event["audio_s"] <= float(row["seconds"])][-1]
        expected = {"llr": known["llr"], **known["scores"]}
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=TOLERANCE)

    (tmp_path / "trials.tsv").write_text("model\ttest\nowner\town\nowner\tabsent\n")
    assert_error(run("score", tmp_path, tmp_path / "out.tsv"), "line 3: the test 'absent' is not listed")
    assert (tmp_path / "out.tsv").read_text().count("\n") == 16


def test_options_can_stand_in_a_toml_file(daemon, tmp_path, silence):
    config = tmp_path / "speakerd.toml"
    relative = os.path.relpath(daemon.data_dir, tmp_path)
    config.write_text(f'data-dir = "{relative}"\r\nmax_streams = 5\r\n[verify]\r\njson = true\r\n', "utf-8-sig")
    assert json_lines(run("verify", "owner", silence, "--config", config).stdout)[-1]["type"] == "end"
    assert run("speakers", "list", "--config", config).stdout.startswith("owner ")
    assert_error(run("verify", "owner", silence, "--config", config, "--data-dir", tmp_path), "nobody is enrolled")
    for text, cause in [
        ('[serve]\nclaims = "x"', "unknown key 'claims' in [serve]; did you mean 'claim'?"),
        ("max_streams = 2.5", "max_streams: '2.5' is not a valid integer"),
        ("claim = [1]", "claim takes one value"),
        ("claim = ", "not a TOML file"),
    ]:
        config.write_text(text)
        assert_error(run("serve", "--config", config), cause)


@pytest.mark.parametrize("module", ["speakerd_client", "speakerd.cli.main"])
def test_the_client_and_the_help_load_nothing_heavy(module):
    code = f"import sys, {module}; print([name for name in ('numpy', 'numba') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
