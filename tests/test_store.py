import shutil
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from speakerd.engine.engine import Engine
from speakerd.errors import InputError
from speakerd.store.database import Store
from speakerd.store.file import FILE_NAME, FORMAT
from speakerd.store.records import Built, Recording
from speakerd_models.bundle import SHIPPED, load_bundle
from support import CLIPS, DATA, TOLERANCE, Daemon, json_lines, on_disk, run, s16, wait_for

BUILT = Built("bundle", b"vector", b"arrays", 9.0, "mobile")


def test_enrolments_outlive_a_change_of_bundle(data_dir, other_bundle):
    for name, clip in (("owner", "enrolment"), ("other", "impostor-enrolment")):
        run("enroll", name, CLIPS[clip])
    before = json_lines(run("verify", "owner", CLIPS["owner"], "--json").stdout)[-1]

    after = json_lines(run("verify", "owner", CLIPS["owner"], "--json", "--bundle", other_bundle).stdout)[-1]

    assert after["llr"] == pytest.approx(before["llr"], abs=TOLERANCE)
    with closing(Store(data_dir)) as store:
        assert store.unbuilt(Engine(load_bundle(other_bundle)).key) == ["other"]
    with Daemon(data_dir, "--bundle", other_bundle) as daemon, daemon.client() as client:
        wait_for(lambda: client.status()["rebuilding"] == 0)
        assert client.status()["speakers"] == 2
        assert "this is other" in daemon.run("identify", CLIPS["impostor"]).stdout


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole_and_verifies_with_another_bundle(data_dir, other_bundle, version):
    data_dir.mkdir()
    shutil.copy(DATA / f"store-{version}.sqlite", data_dir / FILE_NAME)
    with closing(sqlite3.connect(data_dir / FILE_NAME)) as db:
        stored = [
            db.execute(f"SELECT {what}").fetchall() for what in ("rate, pcm FROM recordings", "list FROM watchlists")
        ]
    with Daemon(data_dir, "--bundle", other_bundle) as daemon, daemon.client() as client:
        assert [client.verify_file("Zoë", CLIPS[clip]).decision for clip in ("owner", "impostor")] == [
            "accept",
            "reject",
        ]
        assert [client.recordings("Zoë"), [(each,) for each in client.speaker("Zoë")["watchlists"]]] == stored


def test_a_key_encrypts_the_store_and_nothing_else_opens_it(data_dir, tmp_path, clips):
    pcm, key, wrong = s16(clips["enrolment"]), tmp_path / "key", tmp_path / "wrong"
    key.write_text("k" * 32 + "\n")
    with closing(Store(data_dir)) as store:
        store.save("before the key", [Recording(16_000, pcm)], BUILT, None, None, "")
        with pytest.raises(InputError, match="locked"):
            Store(data_dir, key)
    assert on_disk(data_dir, pcm)

    with Daemon(data_dir, "--store-key", key) as daemon, daemon.client() as client:
        client.enrol("after the key", [(16_000, pcm)])
        assert client.verify_file("before the key", CLIPS["owner"]).decision == "accept"
        assert not on_disk(data_dir, pcm)
    assert b"the key" not in (data_dir / FILE_NAME).read_bytes()
    for text, given, cause in (
        ("w" * 32, wrong, "is not its key"),
        ("short", wrong, "32 characters"),
        ("", None, "needs --store-key"),
    ):
        wrong.write_text(text)
        with pytest.raises(InputError, match=cause):
            Store(data_dir, given)
    key.write_text("k" * 32 + "\r\n", "utf-8-sig")
    with closing(Store(data_dir, key)) as store:
        assert store.recordings("after the key") == [(16_000, pcm)]


def test_an_enrolment_expires_and_the_audit_trail_tells_all(daemon, client, clips):
    pcm = s16(clips["impostor-enrolment"])
    client.enrol("guest", [(16_000, pcm)], expires=(expires := time.time() + 8))
    end = client.verify_file("guest", CLIPS["impostor"])
    client.recordings("guest")
    wait_for(lambda: client.status()["speakers"] == 1 and not on_disk(daemon.data_dir, pcm))

    trail = json_lines(daemon.run("audit", "guest", "--json").stdout)
    assert [(entry["action"], entry.get("by"), entry.get("decision")) for entry in trail] == [
        ("enrolled", "local", None),
        ("decision", None, "accept"),
        ("end", None, "accept"),
        ("exported", "local", None),
        ("deleted", "expiry", None),
    ]
    assert (trail[2]["stream"], trail[2]["llr"]) == (end.stream, end.llr)
    assert expires <= trail[-1]["time"]
    assert 'deleted   guest  by="expiry"' in daemon.run("audit").stdout
    assert daemon.run("audit", "--since", "2999-01-01").stdout == ""


def test_a_newer_or_damaged_store_is_refused_and_left_alone(data_dir):
    Store(data_dir).close()
    with closing(sqlite3.connect(data_dir / FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99, from a newer speakerd"):
        Store(data_dir)
    (data_dir / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        Store(data_dir)
    assert (data_dir / FILE_NAME).read_bytes() == b"not a database" * 100


def test_two_programs_cannot_overwrite_each_other(data_dir):
    with closing(Store(data_dir)) as first, closing(Store(data_dir)) as second:
        first.save("ann", [Recording(8_000, b"11")], BUILT, None, None, "")
        with pytest.raises(InputError, match="another program changed 'ann'"):
            second.save("ann", [Recording(8_000, b"22")], BUILT, None, None, "")
        assert second.recordings("ann") == [(8_000, b"11")]


def test_a_full_disk_gives_an_error_and_loses_nothing(data_dir):
    with closing(Store(data_dir)) as store:
        before = store.save("ann", [Recording(8_000, b"11")], BUILT, None, None, "")
        store._db.execute("PRAGMA max_page_count = 50")
        with pytest.raises(InputError, match="disk is full"):
            store.save("ann", [Recording(8_000, bytes(10**6))], BUILT, before, None, "")
        assert store.recordings("ann") == [(8_000, b"11")]


def test_a_damaged_or_newer_bundle_is_refused(other_bundle, tmp_path):
    np.savez(other_bundle / "fusion.npz", weights=np.ones(3))
    with pytest.raises(InputError, match="damaged"):
        load_bundle(other_bundle)
    (other_bundle / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        load_bundle(other_bundle)
    with pytest.raises(InputError, match="not a bundle"):
        load_bundle(tmp_path)


def test_the_shipped_bundle_is_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 25e6
