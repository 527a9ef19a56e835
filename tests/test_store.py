import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from speakerd.errors import InputError
from speakerd.store.database import FILE_NAME, Built, Recording, Store
from speakerd_models.bundle import SHIPPED, load_bundle, save_bundle
from support import CLIPS, DATA, TOLERANCE, Daemon, json_lines, run, wait_for

BUILT = Built("bundle", b"vector", b"arrays", 9.0, "mobile")


@pytest.fixture
def other_bundle(tmp_path):
    bundle = load_bundle()
    bundle.arrays["embedding"]["cohort"] = bundle.arrays["embedding"]["cohort"][::-1]
    save_bundle(bundle, tmp_path / "other", {}, [])
    return tmp_path / "other"


def test_enrolments_outlive_a_change_of_bundle(data_dir, other_bundle):
    for name, clip in (("owner", "enrolment"), ("other", "impostor-enrolment")):
        run("enroll", name, CLIPS[clip])
    before = json_lines(run("verify", "owner", CLIPS["owner"], "--json").stdout)[-1]

    after = json_lines(run("verify", "owner", CLIPS["owner"], "--json", "--bundle", other_bundle).stdout)[-1]

    assert after["llr"] == pytest.approx(before["llr"], abs=TOLERANCE)
    with closing(Store(data_dir)) as store:
        assert store.unbuilt(load_bundle(other_bundle).hash) == ["other"]
    with Daemon(data_dir, "--bundle", other_bundle) as daemon, daemon.client() as client:
        wait_for(lambda: client.status()["rebuilding"] == 0)
        assert client.status()["speakers"] == 2
        assert "this is other" in daemon.run("identify", CLIPS["impostor"]).stdout


def test_a_store_of_format_1_still_verifies(data_dir):
    data_dir.mkdir()
    shutil.copy(DATA / "store-1.sqlite", data_dir / FILE_NAME)
    assert [run("verify", "Zoë", CLIPS[clip]).returncode for clip in ("owner", "impostor")] == [0, 1]


def test_a_newer_or_damaged_store_is_refused_and_left_alone(data_dir):
    Store(data_dir).close()
    with closing(sqlite3.connect(data_dir / FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99, from a newer speakerd"):
        Store(data_dir)
    (data_dir / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="not a database"):
        Store(data_dir)
    assert (data_dir / FILE_NAME).read_bytes() == b"not a database" * 100


def test_two_programs_cannot_overwrite_each_other(data_dir):
    with closing(Store(data_dir)) as first, closing(Store(data_dir)) as second:
        first.save("ann", [Recording(8_000, b"11")], BUILT, before=None)
        with pytest.raises(InputError, match="another program changed 'ann'"):
            second.save("ann", [Recording(8_000, b"22")], BUILT, before=None)
        assert second.recordings("ann") == [(8_000, b"11")]


def test_a_full_disk_gives_an_error_and_loses_nothing(data_dir):
    with closing(Store(data_dir)) as store:
        before = store.save("ann", [Recording(8_000, b"11")], BUILT, before=None)
        store._db.execute("PRAGMA max_page_count = 50")
        with pytest.raises(InputError, match="disk is full"):
            store.save("ann", [Recording(8_000, bytes(10**6))], BUILT, before)
        assert store.recordings("ann") == [(8_000, b"11")]


def test_a_damaged_or_newer_bundle_is_refused(other_bundle, tmp_path):
    np.savez(other_bundle / "fusion.npz", weights=np.ones(3))
    with pytest.raises(InputError, match="damaged"):
        load_bundle(other_bundle)
    (other_bundle / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        load_bundle(other_bundle)
    with pytest.raises(InputError, match="not a bundle"):
        load_bundle(tmp_path)


def test_the_shipped_bundle_is_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 25e6
