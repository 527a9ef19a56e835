import ctypes.util
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from speakerd.engine.network import Network
from speakerd.engine.units import BLOCK_FRAMES
from speakerd.errors import InputError
from speakerd_models.bundle import load_bundle
from speakerd_models.tables import read_table
from speakerd_models.training.codecs import round_trip
from speakerd_models.training.corpus import Recording, read_corpus
from speakerd_models.training.linear import drawn_like
from speakerd_models.training.mixture import fit_mixture
from support import CLIPS, COMMAND, at_rate, json_lines, run, wait_for

needs_amr = pytest.mark.skipif(not ctypes.util.find_library("opencore-amrnb"), reason="no AMR library is installed")


@pytest.mark.parametrize("name", ["acoustic", "embedding"])
def test_a_network_streams_as_it_was_trained(name):
    torch = pytest.importorskip("torch", reason="the train extra is not installed")
    from speakerd_models.training.acoustic_net import AcousticNet
    from speakerd_models.training.layers import Memory, export
    from speakerd_models.training.voice_net import VoiceNet

    torch.manual_seed(0)
    model, shape = (AcousticNet(), (3, 120, 88)) if name == "acoustic" else (VoiceNet(40), (3, 120, 40))
    blocks = (frames := torch.randn(shape)).split(BLOCK_FRAMES, dim=-2)
    expected = model.eval()(frames, Memory(None))
    network = Network(export(model, blocks[0][:2], [f"output {i}" for i in range(len(expected))]))

    states = [network.start() for _ in frames]
    streamed = [network.run(block.contiguous().numpy(), states) for block in blocks]

    for parts, whole in zip(zip(*streamed, strict=True), expected, strict=True):
        np.testing.assert_allclose(np.concatenate(parts, axis=1), whole.detach(), atol=1e-4)


@pytest.mark.parametrize(("name", "bands"), [("acoustic", 88), ("embedding", 40)])
def test_a_network_in_eight_bits_stays_close_to_its_floats_from_the_first_block(name, bands):
    torch = pytest.importorskip("torch", reason="the train extra is not installed")
    from speakerd_models.training.acoustic_net import AcousticNet
    from speakerd_models.training.eight_bits import to_eight_bits
    from speakerd_models.training.layers import Memory, export
    from speakerd_models.training.voice_net import VoiceNet

    torch.manual_seed(0)
    model, frames = AcousticNet() if name == "acoustic" else VoiceNet(bands), torch.randn(8, 160, bands)
    for _ in range(30):  # for the batch norms to settle
        model(frames, Memory(None))
    expected, blocks = model.eval()(frames, Memory(None)), np.split(frames.numpy(), 8, axis=1)
    outputs = [f"output {i}" for i in range(len(expected))]
    network = Network(to_eight_bits(export(model, frames[:2, :BLOCK_FRAMES], outputs), blocks))

    states = [network.start() for _ in frames]
    streamed = [network.run(block, states) for block in blocks]

    assert states[0].dtype == np.uint8
    for parts, whole in zip(zip(*streamed, strict=True), expected, strict=True):
        for part, floats in zip(parts, np.split(whole.detach().numpy(), 8, axis=1), strict=True):
            assert np.std(part - floats) < 0.1 * floats.std()


def test_the_wideband_network_starts_with_the_narrow_ones_weights_for_the_bands_that_they_share():
    torch = pytest.importorskip("torch", reason="the train extra is not installed")
    from speakerd_models.training.voice_net import Classifier

    narrow = Classifier(40, np.zeros(3, int))
    before, after = (each.state_dict() for each in (narrow, narrow.moved_up(slice(24, 64))))
    old, new = (each.pop("network.inlet.linear.weight").unflatten(1, (10, -1)) for each in (before, after))

    assert torch.equal(new[:, :4], old[:, 6:])  # in steps of four bands
    assert not new[:, 4:].any()
    assert all(torch.equal(weights, after[name]) for name, weights in before.items())


@needs_amr
def test_amr_keeps_speech_in_step_and_loses_more_at_a_lower_rate(clips):
    speech = at_rate(clips["owner"], 8_000).samples[:40_001]
    low, high = (round_trip(speech, 8_000, "amr", bit_rate) for bit_rate in (4_750, 12_200))
    assert 0.5 < np.corrcoef(speech, low)[0, 1] < np.corrcoef(speech, high)[0, 1] < 0.99


def test_only_crowds_of_ten_speakers_or_more_lend_their_like_to_a_cohort():
    pytest.importorskip("torch", reason="the train extra is not installed")
    from speakerd_models.training.pieces import PIECE
    from speakerd_models.training.selection import Selection

    kinds = [("open", "f")] * 12 + [("closed", "f")] * 10 + [("closed", "m")] * 9
    recordings = [Recording(Path(), str(n), corpus=corpus, sex=sex) for n, (corpus, sex) in enumerate(kinds)]
    table = np.zeros(2 * len(kinds), PIECE)
    table["recording"] = np.arange(len(table)) // 2
    pieces = SimpleNamespace(table=table, speech=np.ones((len(table), 400), bool))

    assert [sorted(crowd) for crowd in Selection(pieces, recordings, "open").crowds(100)] == [list(range(24, 44))]
    assert Selection(pieces, recordings, None).crowds(100) == []


def test_made_up_voices_spread_like_their_crowd_and_copy_none():
    rng = np.random.default_rng(0)
    low, high = rng.normal(-9, 1, (300, 20)), rng.normal(9, 2, (100, 20))
    drawn = np.array(drawn_like([low, low[:0], high], 800))
    for own, crowd in ((drawn[:600], low), (drawn[600:], high)):
        assert (own.mean(), own.std()) == pytest.approx((crowd.mean(), crowd.std()), abs=0.1)
        assert np.linalg.norm(own[:, None] - crowd, axis=2).min() > 2 * crowd.std()


def test_em_finds_the_components_of_a_known_mixture():
    rng = np.random.default_rng(0)
    means = np.array([[-2.0, 1.0], [2.0, -1.0]])
    frames = means[(rng.random(4_000) < 0.25).astype(int)] + rng.normal(0, 0.5, (4_000, 2))
    found = fit_mixture(np.rint(24 * frames).astype(np.int8), 2)
    order = np.argsort(found["means"][:, 0])
    np.testing.assert_allclose(found["means"][order], means, atol=0.05)
    np.testing.assert_allclose(found["weights"][order], [0.75, 0.25], atol=0.03)
    np.testing.assert_allclose(found["variances"], 0.25, atol=0.03)


@pytest.mark.parametrize(
    "content",
    [
        "path\tspeaker\na.wav\tZoë\n".encode(),
        'Speaker,Path,notes\r\n\r\n"Zoë", a.wav ,\r\n,,\r\n'.encode("utf-8-sig"),
        "My recordings\npath;speaker\na.wav;Zoë".encode("cp1252"),
        "path\tspeaker\r\na.wav\tZoë\r\n".encode("utf-16"),
    ],
)
def test_a_manifest_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.wav").touch()
    (tmp_path / "list.tsv").write_bytes(content)
    assert [each[:2] for each in read_corpus(tmp_path / "list.tsv")] == [(tmp_path / "a.wav", "Zoë")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file\tspeaker\na\tb", "needs a header row with the columns path, speaker"),
        ("path\tspeaker\n", "no rows"),
        ("path\tspeaker\n\na.wav\n", "line 3: the speaker cell is empty"),
        ("path\tspeaker\nabsent.wav\tann", "line 2: there is no file"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "list.tsv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_corpus(tmp_path / "list.tsv")


@needs_amr
def test_a_folder_of_speakers_becomes_a_bundle_despite_an_interruption(speech, tmp_path):
    pytest.importorskip("torch", reason="the train extra is not installed")
    rows = read_table(speech / "train.tsv", ["path", "speaker", "corpus", "seconds"])
    for row in [row for row in rows if row["corpus"] == "librispeech" and 12 < float(row["seconds"]) < 16][:12]:
        (folder := tmp_path / "voices" / row["speaker"]).mkdir(parents=True)
        (folder / "reading.opus").symlink_to(speech / row["path"])
    for row in [row for row in rows if row["corpus"] == "crema-d"][:2]:
        (folder := tmp_path / "actors" / row["speaker"]).mkdir(parents=True)
        (folder / "moods.opus").symlink_to(speech / row["path"])
    out, work = tmp_path / "bundle", tmp_path / "bundle.work"
    sizes = ["--copies", "6", "--components", "16", "--acoustic-steps", "120", "--embedding-steps", "10"]
    (music := tmp_path / "music").mkdir()
    soundfile.write(
        music / "stereo.wav",
        np.random.default_rng(0).normal(0, 0.1, (2, 40_000)).T * np.linspace([0, 1], [1, 0], 40_000),
        8_000,
    )
    sizes += ["--features", "44", "--state-components", "16", "--tokenizer", "everyone=", "--music", music]
    sizes += ["--expressive", tmp_path / "actors"]
    arguments = ["train", tmp_path / "voices", out, *sizes, "--processes", "1"]

    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as first:
        wait_for(lambda: (work / "embedding.pt").exists() or first.poll() is not None, 400)
        first.terminate()
    assert first.returncode == 130
    assert "other data or options" in run(*arguments, "--copies", 3).stderr
    second = run(*arguments)

    assert second.returncode == 0, second.stderr
    assert "scoring: " in second.stdout
    assert not any(stage in second.stdout for stage in ("reading", "simulating", "aligning", "the acoustic network"))
    recipe = json.loads((out / "manifest.json").read_text())["recipe"]
    assert (recipe["speakers"], recipe["expressive_recordings"]) == (9, 2)
    assert (load_bundle(out).arrays["fusion"]["peak_llrs"] >= load_bundle().arrays["fusion"]["peak_llrs"]).all()
    # A network of ten steps cannot tell one voice from two.
    assert run("enroll", "owner", CLIPS["enrolment"], "--bundle", out, "--force").returncode == 0
    own, other = (run("verify", "owner", CLIPS[clip], "--json", "--bundle", out) for clip in ("owner", "impostor"))
    assert json_lines(own.stdout)[-1]["scores"]["gmm"] > json_lines(other.stdout)[-1]["scores"]["gmm"]
