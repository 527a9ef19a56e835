import os
from pathlib import Path

import pytest
from hypothesis import settings

from speakerd.engine.engine import Engine
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle, save_bundle
from support import CLIPS, Daemon, s16

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKERD_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("SPEAKERD_CONFIG", raising=False)
    return tmp_path / "data"


@pytest.fixture(scope="session")
def engine():
    return Engine(load_bundle())


@pytest.fixture(scope="session")
def clips():
    return {name: read_audio(path) for name, path in CLIPS.items()}


@pytest.fixture(scope="session")
def owner(engine, clips):
    return engine.enrol(engine.hear([clips["enrolment"]]))


@pytest.fixture(scope="session")
def speech():
    """A folder of real speech with train.tsv, dev.tsv and utterances.tsv."""
    if not (folder := os.environ.get("SPEAKERD_SPEECH")):
        pytest.skip("SPEAKERD_SPEECH does not name a folder of real speech")
    return Path(folder).resolve()


@pytest.fixture
def other_bundle(tmp_path):
    """It scores as the shipped one does, under another hash."""
    bundle = load_bundle()
    bundle.arrays["embedding"]["cohort"] = bundle.arrays["embedding"]["cohort"][::-1]
    save_bundle(bundle, tmp_path / "other", {}, [])
    return tmp_path / "other"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, clips):
    """A daemon process that a module's tests share, with "owner" enrolled."""
    with Daemon(tmp_path_factory.mktemp("daemon"), "--http", "127.0.0.1:0") as running, running.client() as client:
        client.enrol("owner", [(clips["enrolment"].rate, s16(clips["enrolment"]))])
        yield running


@pytest.fixture
def client(daemon):
    with daemon.client() as connected:
        yield connected


@pytest.fixture(scope="session")
def captures():
    """A folder of the RTP captures in rtpproxy's test suite."""
    if not (folder := os.environ.get("SPEAKERD_CAPTURES")):
        pytest.skip("SPEAKERD_CAPTURES does not name a folder of captures")
    return Path(folder)
