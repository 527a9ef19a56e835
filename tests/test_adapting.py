"""Bundles made from the shipped one: with a pretrained model, calibrated, or with another tokenizer."""

import io
import json
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import onnx
import pytest
import sherpa_onnx
import soundfile
from onnx import helper, numpy_helper

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.scorers.ngram import Ngram
from speakerd.engine.speaker_model import SpeakerModel
from speakerd.engine.units import Audio
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.tables import read_table
from speakerd_models.training.adapt.back_end import blank
from speakerd_models.training.adapt.downloads import model_file
from support import CLIPS, Daemon, assert_error, at_rate, json_lines, run, wait_for

WIDTH = 48
FRAMEWORKS = {
    "wespeaker": {"normalize_samples": 0},
    "3d-speaker": {"normalize_samples": 1, "feature_normalize_type": "global-mean"},
    "nemo": {
        "feat_dim": 80,
        "window_size_ms": 25,
        "window_stride_ms": 10,
        "window_type": "hann",
        "feature_normalize_type": "per_feature",
    },
}


def small_model(framework):
    """A random layer and a mean over time, with the inputs, outputs and metadata of the framework's exports."""
    nemo, weights = framework == "nemo", np.random.default_rng(0).normal(0, 0.1, (80, WIDTH)).astype(np.float32)
    nodes = [
        helper.make_node("Transpose", ["x"], ["frames"], perm=[0, 2, 1] if nemo else [0, 1, 2]),
        helper.make_node("MatMul", ["frames", "weights"], ["mixed"]),
        helper.make_node("Relu", ["mixed"], ["hidden"]),
        helper.make_node("ReduceMean", ["hidden"], ["embedding"], axes=[1], keepdims=0),
        helper.make_node("Neg", ["embedding"], ["logits"]),
    ]
    floats = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    inputs = [floats("x", shape=["n", 80, "t"] if nemo else ["n", "t", 80])]
    inputs += [helper.make_tensor_value_info("length", onnx.TensorProto.INT64, ["n"])] * nemo
    outputs = [floats(name, shape=["n", WIDTH]) for name in ["logits"] * nemo + ["embedding"]]
    graph = helper.make_graph(nodes, "speaker", inputs, outputs, [numpy_helper.from_array(weights, "weights")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    facts = {"framework": framework, "language": "none", "sample_rate": 16_000, "output_dim": WIDTH} | FRAMEWORKS[
        framework
    ]
    helper.set_model_props(model, {key: str(value) for key, value in facts.items()})
    return model.SerializeToString()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_embeddings_agree_with_sherpa_onnx(framework, clips, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(small_model(framework))
    peer = sherpa_onnx.SpeakerEmbeddingExtractor(sherpa_onnx.SpeakerEmbeddingExtractorConfig(str(path)))
    stream, samples = peer.create_stream(), clips["owner"].samples[:80_000]
    stream.accept_waveform(16_000, samples)
    stream.input_finished()
    np.testing.assert_allclose(SpeakerModel(path.read_bytes()).embed(samples, 16_000), peer.compute(stream), atol=2e-3)


def test_the_model_hears_only_speech_and_later_only_samples_it(engine, clips, monkeypatch):
    heard, bundle = [], engine.bundle
    monkeypatch.setattr(
        SpeakerModel, "embed", lambda _self, samples, rate: heard.append(len(samples) / rate) or np.ones(WIDTH, "f4")
    )
    parts = bundle.networks | {"pretrained": small_model("wespeaker")}, bundle.arrays | {"pretrained": blank(WIDTH)}
    own = Engine(Bundle(*parts), ["pretrained"])

    def seconds_embedded(samples):
        heard.clear()
        stream = own.load(Audio(samples, 16_000))
        while stream.feed.ready:
            own.listen([stream])
        own.scorers["pretrained"].raw([(stream.hearing.heard,)])
        return sum(heard)

    assert seconds_embedded(np.random.default_rng(0).normal(0, 0.1, 320_000).astype("f4")) == 0
    assert 12 < seconds_embedded(np.tile(clips["owner"].samples, 5)) < 25


def test_a_new_call_does_not_wait_behind_the_samples_of_an_old_one(engine, clips, monkeypatch):
    order, free, bundle = [], threading.Event(), engine.bundle

    def embed(_self, _samples, rate):
        free.wait(60)
        order.append(rate)
        return np.ones(WIDTH, "f4")

    monkeypatch.setattr(SpeakerModel, "embed", embed)
    parts = bundle.networks | {"pretrained": small_model("wespeaker")}, bundle.arrays | {"pretrained": blank(WIDTH)}
    own = Engine(Bundle(*parts), ["pretrained"])
    old, new = (own.load(Audio(np.tile(at_rate(clips["enrolment"], r).samples, 3), r)) for r in (16_000, 8_000))
    for stream, blocks in ((old, 150), (new, 6)):
        while stream.hearing.heard.blocks.end < blocks:
            own.listen([stream])
    free.set()

    wait_for(lambda: len(order) == 5)
    assert order == [16_000, 16_000, 16_000, 8_000, 16_000]


@pytest.fixture(scope="module")
def readers(speech):
    """Sixteen speakers of real speech, each with two stretches of 10 s."""
    rows = read_table(speech / "train.tsv", ["path", "corpus", "seconds"], ["sex"])
    long = [row for row in rows if row["corpus"] == "speechocean" or row["corpus"] == "librispeech"]
    chosen = [row for row in long if float(row["seconds"]) > 24][:16]
    return [
        (row["sex"], np.split(at_rate(read_audio(speech / row["path"]), 16_000).samples[:320_000], 2)) for row in chosen
    ]


class AlsoAHub(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("ETag", '"one"')
        self.send_header("X-Repo-Commit", "1" * 40)
        super().end_headers()


@pytest.fixture
def server(tmp_path):
    (folder := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(AlsoAHub, directory=folder)) as serving:
        threading.Thread(target=serving.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{serving.server_port}", folder
        serving.shutdown()


def pack_as_librispeech(path, readers, first):
    members = {
        "LibriSpeech/SPEAKERS.TXT": b";ID|SEX\n" + b"".join(b"%d | F | x\n" % n for n in range(99)),
        "../outside.flac": b"",
    }
    for number, (_, chapters) in enumerate(readers, first):
        for chapter, samples in enumerate(chapters):
            soundfile.write(file := io.BytesIO(), samples, 16_000, format="FLAC")
            members[f"LibriSpeech/{path.name[:9]}/{number}/{chapter}/{number}-{chapter}-0000.flac"] = file.getvalue()
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_one_command_downloads_speech_and_a_model_and_enrolments_carry_over(readers, server, data_dir, tmp_path):
    url, served = server
    (repository := served / "lab/voices/resolve/main").mkdir(parents=True)
    (repository / "model.onnx").write_bytes(small_model("3d-speaker"))
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": url}
    env["HF_HUB_ETAG_TIMEOUT"] = "30"  # whatever is set for the real hub
    pretrained = partial(
        run, "pretrained", "lab/voices/model.onnx", "--librispeech-url", url, "--processes", 1, env=env
    )
    assert_error(run("pretrained", __file__), "not an ONNX model")
    pack_as_librispeech(served / "dev-clean.tar.gz", readers[:4], 0)
    pack_as_librispeech(other := served / "dev-other.tar.gz", readers[4:8], 4)
    other.write_bytes((whole := other.read_bytes())[: len(whole) // 2])
    assert_error(pretrained(), f"cannot fetch {url}/dev-other")
    other.write_bytes(whole)
    (served / "dev-clean.tar.gz").unlink()

    with Daemon(data_dir) as daemon, daemon.client() as client:
        client.enrol("owner", files=[CLIPS["enrolment"]])
        result = pretrained()
        assert "run `speakerd reload`" in result.stdout, result.stderr
        client.request("reload")
        own, other = (client.verify_file("owner", CLIPS[clip]) for clip in ("owner", "impostor"))
    assert own.scores["pretrained"] > other.scores["pretrained"]
    assert own.llr > other.llr
    assert not list(tmp_path.rglob("outside.flac"))


def test_a_model_is_found_in_a_hugging_face_repository(monkeypatch, tmp_path):
    files = {"lab/one": ["README.md", "model.onnx"], "lab/many": ["a.onnx", "b.onnx"]}
    monkeypatch.setattr("huggingface_hub.list_repo_files", files.__getitem__)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, file: tmp_path / repository / file)
    assert [model_file(name) for name in ("lab/one", "lab/many/b.onnx")] == [
        tmp_path / "lab/one/model.onnx",
        tmp_path / "lab/many/b.onnx",
    ]
    for name, cause in (
        ("lab/many", "name one: lab/many/a.onnx"),
        ("lab/absent", "cannot fetch"),
        ("absent.onnx", "no file"),
    ):
        with pytest.raises(InputError, match=cause):
            model_file(name)


@pytest.mark.parametrize("labelled", [True, False])
def test_calibration_adapts_back_end_norms_and_thresholds(readers, data_dir, tmp_path, labelled):
    for number, (_, calls) in enumerate(readers):
        (folder := tmp_path / "calls" / (str(number) * labelled)).mkdir(parents=True, exist_ok=True)
        for n, samples in enumerate(calls[: 1 + labelled]):
            soundfile.write(folder / f"{number}-{n}.wav", *at_rate(Audio(samples, 16_000), 8_000), "GSM610")
        if number == 3 and not labelled:
            assert_error(run("calibrate", tmp_path / "calls", "--processes", 1), "needs 16 different people")

    result = run("calibrate", tmp_path / "calls", "--processes", 1)

    assert "Impostors accepted" in result.stdout, result.stderr
    assert ("Equal error rate" in result.stdout) == labelled
    old, new = load_bundle().arrays, load_bundle(data_dir / "bundle").arrays
    assert len(new["impostors"]["counts"]) == len(old["impostors"]["counts"]) + len(readers)
    for part, key in (("embedding", "centre"), ("usual", "pairs"), ("usual", "distance"), ("fusion", "peak_llrs")):
        assert not np.array_equal(old[part][key], new[part][key])
    assert np.array_equal(old["embedding"]["projection"], new["embedding"]["projection"]) != labelled
    assert (data_dir / "bundle").stat().st_mode & 0o077 == 0
    assert load_bundle(data_dir / "bundle/uncalibrated").hash == load_bundle().hash


def test_a_user_adds_a_tokenizer_and_scores_with_a_word_recogniser(tmp_path):
    pytest.importorskip("pocketsphinx", reason="the words extra is not installed")
    assert_error(
        run("tokenizer", "demo", CLIPS["owner"].parent, "--out", CLIPS["owner"].parent), "other files than a bundle"
    )
    out, scores = tmp_path / "bundle", tmp_path / "scores.tsv"
    assert run("tokenizer", "demo", CLIPS["owner"].parent, "--out", out).returncode == 0
    assert Ngram(load_bundle(out)).tokenizers == [*Ngram(load_bundle()).tokenizers, "demo"]
    assert json.loads((out / "manifest.json").read_text())["credits"]

    (tmp_path / "enroll.tsv").write_text(f"model\tpath\nann\t{CLIPS['enrolment']}\n")
    (tmp_path / "tests.tsv").write_text(f"test\tpath\nown\t{CLIPS['owner']}\nother\t{CLIPS['impostor']}\n")
    (tmp_path / "trials.tsv").write_text("model\ttest\ttarget\nann\town\t1\nann\tother\t0\n")
    tables = []
    for options in ([], ["--recogniser"]):
        common = ["--bundle", out, "--scorers", "phone_gmm,ngram", "--seconds", 10, "--processes", 1]
        assert run("score", tmp_path, scores, *common, *options).returncode == 0
        tables.append(read_table(scores, ["gmm", "snp", "phone_gmm", "ngram"])[0])
    assert [tables[0][name] == tables[1][name] for name in ("gmm", "snp", "phone_gmm")] == [True, False, False]
    results = json_lines(run("report", tmp_path, scores, "--json").stdout)
    assert {each["system"]: each["eer"]["value"] for each in results}["phone_gmm"] == 0
