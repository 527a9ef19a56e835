"""The training set: pieces of the recordings, each heard through many channels, kept as log-mels."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
import torch

from speakerd.engine.spectrum import log_mel
from speakerd.engine.units import HANDSETS, NARROW_RATE, WIDE_RATE, WIDEBAND, Array, Floats, overlap
from speakerd_models.jobs import run_jobs, whole
from speakerd_models.training.channels import WITH_AMR, db, rate_of, room, surround, transmit
from speakerd_models.training.prepare import labels_of, load_prepared
from speakerd_models.training.sounds import Rng, Sounds, unit

PIECE_S = 10
SPEEDS = (1.0, 0.9, 1.1)  # each makes a speaker of its own
SHARD_RECORDINGS = 24
NOBODY = -1
# `start_s` is where the piece begins in its recording; `first` and `frames` locate it in its shard.
PIECE = np.dtype(
    [("recording", "i4"), ("speed", "i1"), ("handset", "i1"), ("start_s", "f4"), ("first", "i8"), ("frames", "i4")]
)


class Lot(NamedTuple):
    folder: str
    handset_shares: tuple[float, ...]
    non_speech_share: float


MIXED = Lot("pieces", (0.22, 0.32, 0.28, 0.18), 0.2)
ALL_WIDEBAND = Lot("wideband pieces", (0, 0, 0, 1), 0.05)


def cut(pcm: Array, start_s: float, seconds: float, speed: float, rate: int) -> Array:
    """Part of a recording, which may begin before its start, played at `speed`."""
    first = round(start_s * WIDE_RATE)
    part = np.pad(pcm[max(first, 0) : first + round(seconds * WIDE_RATE)], (max(-first, 0), 0))
    return soxr.resample(part.astype(np.float32), WIDE_RATE * speed, rate, "MQ")


@lru_cache(maxsize=1)
def load_sounds(work: Path) -> Sounds:
    def clips(kind: str, most: int) -> list[Array]:
        count = len(list((work / kind).glob("[0-9]*.npz")))
        return [load_prepared(work / kind, i).pcm for i in range(0, count, count // most + 1)]

    return Sounds(clips("noise", 500), clips("music", 500), clips("speech", 200))


def _spectra(audio: Array, rate: int, rng: Rng) -> Array:
    if rate == NARROW_RATE and rng.random() < 0.15:  # telephone sound that arrives at a higher rate
        audio, rate = soxr.resample(audio, rate, WIDE_RATE, rng.choice(["QQ", "LQ", "MQ"])), WIDE_RATE
        audio += rng.standard_normal(len(audio), np.float32) * audio.std() * db(-rng.uniform(35, 80))
    return log_mel(np.pad(audio, (overlap(rate), 0)), rate).astype(np.float16)


def _render(
    work: Path, index: int, copies: int, lot: Lot
) -> Iterator[tuple[tuple[int, int, int, float], Array, Array]]:
    rng, sounds = np.random.default_rng(index), load_sounds(work)
    pcm, speech = load_prepared(work / "speech", index)
    seconds = len(pcm) / WIDE_RATE
    count = max(1, round(seconds / PIECE_S))
    for copy in range(copies * count * speech.any()):
        speed, handset = copy // count % len(SPEEDS), rng.choice(len(HANDSETS), p=lot.handset_shares)
        rate, lead = rate_of(HANDSETS[handset]), rng.uniform(0, 1.5) * (rng.random() < 0.3)
        start = copy % count * seconds / count - lead
        voice = cut(pcm, start, seconds / count + lead, SPEEDS[speed], rate)
        mel = _spectra(transmit(surround(voice, rate, sounds, rng), HANDSETS[handset], rng, WITH_AMR), rate, rng)
        yield (index, speed, handset, start), mel, labels_of(speech, start, SPEEDS[speed], len(mel), False)
        if rng.random() < lot.non_speech_share:
            sound = sounds.alone(PIECE_S * rate // 2, rate, rng)
            if rng.random() < 0.25:
                sound = room(sound, rate, rng)
            plain = handset == WIDEBAND and rng.random() < 0.5
            sound = (
                unit(sound) * db(rng.uniform(-80, -3)) if plain else transmit(sound, HANDSETS[handset], rng, WITH_AMR)
            )
            mel = _spectra(np.clip(sound, -1, 1), rate, rng)
            yield (NOBODY, 0, handset, 0.0), mel, np.zeros(len(mel), bool)


def _render_shard(work: Path, copies: int, lot: Lot, recordings: range) -> None:
    rendered = [piece for index in recordings for piece in _render(work, index, copies, lot)]
    firsts = np.cumsum([0] + [len(mel) for _, mel, _ in rendered])
    table = np.array(
        [(*facts, first, len(mel)) for (facts, mel, _), first in zip(rendered, firsts, strict=False)], PIECE
    )
    stem = work / lot.folder / str(recordings.start)
    with whole(stem.with_suffix(".npy")) as out:
        np.save(out, np.concatenate([mel for _, mel, _ in rendered] or [np.zeros(1)]))
    with whole(stem.with_suffix(".npz")) as out:
        np.savez(out, table=table, speech=np.concatenate([speech for *_, speech in rendered] or [np.zeros(1)]))


def render_pieces(work: Path, recordings: int, copies: int, processes: int, lot: Lot = MIXED) -> None:
    starts = (i for i in range(0, recordings, SHARD_RECORDINGS) if not (work / lot.folder / f"{i}.npz").exists())
    jobs = [range(i, min(i + SHARD_RECORDINGS, recordings)) for i in starts]
    list(run_jobs(partial(_render_shard, work, copies, lot), jobs, "simulating channels", processes))


class Pieces:
    """All rendered pieces. Their spectra stay on disk until they are read."""

    def __init__(self, work: Path, lot: Lot = MIXED) -> None:
        paths = sorted((work / lot.folder).glob("[0-9]*.npz"), key=lambda path: int(path.stem))
        shards = [dict(np.load(path)) for path in paths]
        spectra = [np.asarray(np.load(path.with_suffix(".npy"), mmap_mode="r")) for path in paths]
        self.table = np.concatenate([shard["table"] for shard in shards])
        self.mel: Sequence[Array] = [
            part for s, mel in zip(shards, spectra, strict=True) for part in _split(s["table"], mel)
        ]
        self.speech: Sequence[Array] = [part for shard in shards for part in _split(shard["table"], shard["speech"])]

    def spectra(self, piece: int) -> Floats:
        return torch.tensor(self.mel[piece]).float().numpy()  # many times faster than numpy's conversion


def _split(table: Array, rows: Array) -> list[Array]:
    return [rows[first : first + frames] for first, frames in table[["first", "frames"]].tolist()]
