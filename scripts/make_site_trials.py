"""Make a trial set from a clone of a public corpus that training never saw, as a new site's speech would be."""

import json
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import soundfile
import soxr

from speakerd.cli import options
from speakerd.engine.units import HANDSETS, NARROW_RATE, WIDE_RATE
from speakerd.ingest.files import read_audio
from speakerd_models.tables import write_table
from speakerd_models.training.channels import db, surround, transmit
from speakerd_models.training.sounds import Sounds, unit

ENROLMENT_S = 30
LEAST_CALL_S, CALLS_EACH = 10, 8
PITCH_FRAME, PITCH_RANGE_HZ, WOMEN_FROM_HZ = 400, (70, 350), 155
DIGIT_CLIPS, DIGIT_TESTS = 200, 2


def saved(out: Path, name: str, samples, rate: int, **facts):
    (out / "audio").mkdir(parents=True, exist_ok=True)
    soundfile.write(out / (path := f"audio/{name}.flac"), samples, rate)
    return facts | {"path": path}


def write_set(out: Path, models, tests, tried):
    """Impostors are of the same sex, and on the same kind of channel."""
    trials = [
        {"model": m["model"], "test": t["test"], "target": int(m["speaker"] == t["speaker"]), "condition": m["channel"]}
        for m in models
        for t in tests
        if (m["sex"], m["channel"]) == (t["sex"], t["channel"]) and tried(m, t)
    ]
    for name, rows in (("enroll", models), ("tests", tests), ("trials", trials)):
        write_table(out / f"{name}.tsv", rows, list(rows[0]))
    print(f"{len(models)} enrolments, {len(tests)} tests and {len(trials)} trials")


def sides_by_day(data: Path):
    """For each (speaker, day), the (role, call) of their calls in order."""
    days, metadata = defaultdict(list), (json.loads(path.read_bytes()) for path in data.glob("metadata/*.json"))
    for call in sorted(metadata, key=lambda call: call["start_time_ms"]):
        for role in ("agent", "caller"):
            days[call[role]["speaker_id"], call["session"][-1]].append((role, call["sid"]))
    return dict(sorted(days.items()))


def turns(data: Path, role: str, call: str):
    samples, _ = soundfile.read(data / f"audio/{role}/{call}.wav", dtype="int16")
    spoken = np.zeros(len(samples), bool)
    for turn in json.loads((data / f"transcript/{call}.json").read_bytes()):
        if turn["speaker_role"] == role:
            spoken[turn["start_ms"] * NARROW_RATE // 1000 :][: turn["duration_ms"] * NARROW_RATE // 1000] = True
    return samples[spoken]


def pitches(samples):
    """Of the frames that are plainly periodic."""
    frames = np.resize(samples, (len(samples) // PITCH_FRAME, PITCH_FRAME)).astype(float)
    likeness = np.fft.irfft(abs(np.fft.rfft(frames, 2 * PITCH_FRAME)) ** 2)
    lags = np.arange(NARROW_RATE // PITCH_RANGE_HZ[1], NARROW_RATE // PITCH_RANGE_HZ[0])
    periodic = likeness[:, lags].max(axis=1) > 0.65 * likeness[:, 0]
    return NARROW_RATE / lags[likeness[periodic][:, lags].argmax(axis=1)]


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("corpus", type=options.PATH)
@click.argument("out", type=options.PATH)
def calls(corpus: Path, out: Path):
    """From the Gridspace-Stanford Harper Valley corpus, with each side of a call cut to its own turns.

    A speaker's first calls of a day are an enrolment, which is tested on their other days. Sex is guessed from pitch.
    """
    rows, heard_hz, size = {"model": [], "test": []}, defaultdict(list), ENROLMENT_S * NARROW_RATE
    for (speaker, day), sides in sides_by_day(corpus / "data").items():
        speech = [turns(corpus / "data", *side) for side in sides]
        used = np.cumsum(list(map(len, speech))).searchsorted(size) + 1
        later = [n for n in range(used, len(speech)) if len(speech[n]) >= LEAST_CALL_S * NARROW_RATE]
        pieces = [("model", f"{speaker}-{day}", np.hstack(speech)[:size])] * int(used <= len(speech))
        pieces += [
            ("test", "-".join(sides[n]), speech[n]) for n in later[:: len(later) // CALLS_EACH or 1][:CALLS_EACH]
        ]
        for kind, name, samples in pieces:
            heard_hz[speaker].extend(pitches(samples))
            row = saved(out, name, samples, NARROW_RATE, speaker=speaker, day=day, channel="real phone")
            rows[kind].append({kind: name} | row)
    for row in rows["model"] + rows["test"]:
        row["sex"] = "f" if np.median(heard_hz[row["speaker"]]) >= WOMEN_FROM_HZ else "m"
    write_set(out, rows["model"], rows["test"], lambda m, t: (m["speaker"], m["day"]) != (t["speaker"], t["day"]))


@main.command()
@click.argument("corpus", type=options.PATH)
@click.argument("out", type=options.PATH)
def digits(corpus: Path, out: Path):
    """From AudioMNIST, in which all say the same ten words: as recorded, and through simulated telephones."""
    rng, rows = np.random.default_rng(0), {"model": [], "test": []}
    for speaker, facts in json.loads((corpus / "data/audioMNIST_meta.txt").read_bytes()).items():
        clips = list(map(read_audio, rng.permutation(sorted((corpus / "data" / speaker).glob("*.wav")))[:DIGIT_CLIPS]))
        speech = soxr.resample(unit(np.hstack([clip.samples for clip in clips])) * db(-26), clips[0].rate, WIDE_RATE)
        for n, kind in enumerate(["model"] + ["test"] * DIGIT_TESTS):
            piece = speech[n * ENROLMENT_S * WIDE_RATE :][: ENROLMENT_S * WIDE_RATE]
            narrow = surround(soxr.resample(piece, WIDE_RATE, NARROW_RATE), NARROW_RATE, Sounds(), rng)
            line = transmit(narrow, HANDSETS[rng.integers(len(HANDSETS) - 1)], rng)
            for channel, samples, rate in (("one microphone", piece, WIDE_RATE), ("phone", line, NARROW_RATE)):
                name, about = (
                    f"{speaker}-{n}-{rate}",
                    {"speaker": f"digits {speaker}", "sex": facts["gender"][0].lower()},
                )
                rows[kind].append({kind: name} | saved(out, name, samples.clip(-1, 1), rate, channel=channel, **about))
    write_set(out, rows["model"], rows["test"], lambda _model, _test: True)


if __name__ == "__main__":
    main()
