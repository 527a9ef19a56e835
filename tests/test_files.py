import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from support import at_rate, play, roster_of

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
LOSSLESS = [
    *(("wav", "WAV", subtype) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    ("wav", "WAVEX", "PCM_24"),
    ("wav", "RF64", "PCM_16"),
    ("flac", "FLAC", "PCM_24"),
    ("sph", "NIST", "PCM_16"),
    ("aiff", "AIFF", "PCM_16"),
]
LOSSY = [
    *(("wav", "WAV", subtype) for subtype in ("PCM_U8", "ULAW", "ALAW", "GSM610", "IMA_ADPCM")),
    ("sph", "NIST", "ULAW"),
    ("ogg", "OGG", "VORBIS"),
    ("opus", "OGG", "OPUS"),
    ("mp3", "MP3", "MPEG_LAYER_III"),
]


@pytest.fixture
def write(tmp_path):
    def written(samples, rate, suffix="wav", container="WAV", subtype="PCM_16"):
        soundfile.write(path := tmp_path / f"call.{suffix}", samples, rate, subtype, format=container)
        return path

    return written


@pytest.fixture
def verdict(engine, owner):
    return lambda audio: play(engine, roster_of(owner=owner), [(audio.rate, [audio.samples])])[0][-1]


def convert(source, target, *options):
    subprocess.run(["ffmpeg", "-v", "error", "-i", source, *options, target], check=True)
    return target


@pytest.mark.parametrize("kind", LOSSLESS, ids="-".join)
def test_lossless_files_give_the_same_samples(write, clips, kind):
    audio = read_audio(write(*clips["owner"], *kind))
    assert audio.rate == clips["owner"].rate
    np.testing.assert_allclose(audio.samples, clips["owner"].samples, atol=1e-4)


@pytest.mark.parametrize("kind", LOSSY, ids="-".join)
def test_lossy_files_give_the_same_decisions(write, clips, verdict, kind):
    decisions = [
        verdict(read_audio(write(*at_rate(clips[name], 8_000), *kind))).decision for name in ("owner", "impostor")
    ]
    assert decisions == ["accept", "reject"]


@pytest.mark.parametrize("rate", [22_050, 44_100, 96_000])
def test_the_sample_rate_does_not_change_the_score(write, clips, verdict, rate):
    found = verdict(read_audio(write(*at_rate(clips["owner"], rate))))
    assert found.llr == pytest.approx(verdict(clips["owner"]).llr, rel=0.03)


@needs_ffmpeg
@pytest.mark.parametrize("options", [["x.m4a", "-ac", "2"], ["x.mp3", "-q:a", "4", "-write_xing", "0"], ["x.webm"]])
def test_files_from_recorders_are_read(write, clips, verdict, tmp_path, options):
    path = convert(write(*clips["owner"]), tmp_path / options[0], *options[1:])
    assert verdict(read_audio(path)).decision == "accept"


def test_the_name_of_a_file_does_not_matter(write, clips, tmp_path):
    path = write(*clips["owner"], "flac", "FLAC").rename(tmp_path / "http:Zoë's call %d.WAV")
    assert len(read_audio(path).samples) == len(clips["owner"].samples)


def test_a_wav_file_written_to_a_pipe_is_not_cut_off(write, clips):
    content = bytearray((path := write(*clips["owner"])).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    assert len(read_audio(path).samples) == len(clips["owner"].samples)


def test_one_talker_in_stereo_needs_no_choice(write, clips):
    samples, rate = clips["owner"]
    hiss = np.random.default_rng(0).normal(0, 0.003, len(samples))
    for other in (0.99 * samples, -0.9 * samples, 0.5 * np.roll(samples, 20), 0 * samples, hiss):
        np.testing.assert_allclose(read_audio(write(np.c_[other, samples], rate)).samples, samples, atol=1e-4)


@pytest.mark.parametrize("gain", [1, 0.05])
def test_two_talkers_in_stereo_are_never_mixed(write, clips, gain):
    left, right = clips["owner"].samples[:160_000], gain * clips["impostor"].samples[:160_000]
    path = write(np.c_[left, right], 16_000)
    with pytest.raises(InputError, match="--channel 1 or --channel 2"):
        read_audio(path)
    np.testing.assert_allclose(read_audio(path, 2).samples, right, atol=1e-4)
    with pytest.raises(InputError, match="there is no channel 3; it has 2"):
        read_audio(path, 3)


@pytest.mark.parametrize("kind", [LOSSLESS[0], LOSSLESS[7], LOSSLESS[8], *LOSSY[3:]], ids="-".join)
def test_a_cut_off_file_is_named_as_such(write, clips, kind):
    path = write(*at_rate(clips["owner"], 8_000), *kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"call\.\w+: .*cut off"):
        read_audio(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html>Not found</html>" * 100, "not an audio file"),
        (np.random.default_rng(0).bytes(50_000), "not an audio file"),
        (b"ffconcat version 1.0\nfile call.wav\n", "not an audio file"),
    ],
    ids=["empty", "text", "random", "playlist"],
)
@pytest.mark.parametrize("suffix", ["wav", "mp3", "flac"])
def test_what_is_not_audio_is_named_as_such(tmp_path, write, clips, content, cause, suffix):
    write(*clips["owner"])
    (path := tmp_path / f"other.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_audio(path)


def test_other_faults_are_named(tmp_path, write, clips):
    for make, cause in [
        (lambda: tmp_path / "absent.wav", "No such file"),
        (lambda: tmp_path, "Is a directory"),
        (lambda: write(np.zeros(0), 8_000), "holds no audio"),
        (lambda: write(np.full(800, np.nan), 8_000, subtype="FLOAT"), "not numbers"),
        (lambda: write(np.zeros(800), 100), "100 Hz"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_audio(make())
    with pytest.raises(InputError, match="longer than the limit"):
        read_audio(write(*clips["owner"]), longest_s=3)


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path, clips):
    samples, rate = clips["owner"]
    with soundfile.SoundFile(path := tmp_path / "call.wav", "w", rate, 1) as file:
        file.title = "cafe"
        file.write(samples)
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("cp1252"), 1))
    assert len(read_audio(path).samples) == len(samples)
