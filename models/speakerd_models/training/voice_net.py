"""The embedding networks: causal stacks over log-mels, trained to tell speakers apart."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speakerd.engine.normalise import speech_mean, voice_view
from speakerd.engine.spectrum import BANDS, NARROW_BANDS
from speakerd.engine.units import BLOCK_FRAMES, WIDEBAND, Array, Floats
from speakerd_models.training.corpus import Recording
from speakerd_models.training.descent import descend
from speakerd_models.training.eight_bits import to_eight_bits
from speakerd_models.training.layers import Convolution, Dense, Memory, TimeDelay, export
from speakerd_models.training.pieces import NOBODY, SPEEDS, Pieces
from speakerd_models.training.pitch import shift_pitch
from speakerd_models.training.selection import speaker_numbers
from speakerd_models.training.sounds import Rng

DIMENSIONS = 160
STRIDE = 4
BATCH = 64
MARGIN, SCALE, PAIR_SCALE = 0.2, 24.0, 15.0
HEAD_START = 0.25  # over the voices of other corpora and languages, so that little is gained by telling those apart
PITCH_SPREAD = 0.06
LONGEST_HISTORY_BLOCKS = 30
TYPICAL_BLOCKS = 12


class Design(NamedTuple):
    bands: int
    channels: int  # of the first convolution
    width: int
    pooled: int


DESIGNS = {"embedding": Design(NARROW_BANDS, 16, 192, 448), "wideband": Design(BANDS, 8, 128, 256)}


class VoiceNet(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        bands, channels, width, pooled = design
        self.convolutions = nn.ModuleList(
            [
                Convolution(1, channels, (2, 1)),
                Convolution(channels, 2 * channels, (1, 2)),
                Convolution(2 * channels, 2 * channels, (2, 1)),
                Convolution(2 * channels, 3 * channels, (1, 2)),
                Convolution(3 * channels, 3 * channels),
            ]
        )
        self.inlet = Dense(3 * channels * bands // 4, width)
        self.delays = nn.ModuleList([TimeDelay(width, dilation) for dilation in (1, 2, 3)])
        self.outlet = Dense(width, pooled)

    def forward(self, frames: Tensor, memory: Memory) -> tuple[Tensor]:
        x = frames.unsqueeze(3)
        for layer in self.convolutions:
            x = layer(x, memory)
        x = self.inlet(x.flatten(2))
        for layer in self.delays:
            x = layer(x, memory)
        return (self.outlet(x),)


class Classifier(nn.Module):
    """Pools the mean and deviation of speech frames. Examples come in pairs of one voice.

    An additive-margin softmax over all voices learns slowly, as each is seldom drawn. Matching the pairs of a batch
    teaches from the first step.
    """

    def __init__(self, design: Design, origins: Array) -> None:
        """`origins` holds a number for the corpus and language of each voice."""
        super().__init__()
        self.network = VoiceNet(design)
        self.norm = nn.BatchNorm1d(2 * design.pooled, affine=False)
        self.projection = nn.Linear(2 * design.pooled, DIMENSIONS, bias=False)
        self.voices = nn.Parameter(torch.randn(len(origins), DIMENSIONS) * 0.025)
        self._origins = torch.from_numpy(origins)

    def forward(self, frames: Tensor, speech: Tensor, voice: Tensor, margin: float) -> Tensor:
        (hidden,) = self.network(frames, Memory(None))
        weights = speech.reshape(len(speech), 1, -1, STRIDE).sum(3) + 1e-4
        weights = weights / weights.sum(2, keepdim=True)
        mean = (weights @ hidden)[:, 0]
        deviation = ((weights @ hidden**2)[:, 0] - mean**2 + 1e-3).sqrt()
        pooled = functional.dropout(self.norm(torch.cat([mean, deviation], 1)), 0.1)
        embedding = functional.normalize(self.projection(pooled))
        cosine = embedding @ self.voices.T / self.voices.norm(dim=1)
        cosine = cosine - HEAD_START * (self._origins[voice, None] != self._origins)
        cosine = cosine.scatter_add(1, voice[:, None], torch.full((len(voice), 1), -margin))
        return functional.cross_entropy(SCALE * cosine, voice) + _pair_loss(embedding, voice)


def _pair_loss(embedding: Tensor, voice: Tensor) -> Tensor:
    (first, second), own = embedding.chunk(2), voice.chunk(2)[0]
    matches, logits = functional.normalize((own[:, None] == own).float(), p=1), PAIR_SCALE * first @ second.T
    return (functional.cross_entropy(logits, matches) + functional.cross_entropy(logits.T, matches)) / 2


def _crop(mel: Array, speech: Array, blocks: int, rng: Rng) -> tuple[Floats, Array, Floats]:
    """Some blocks that hold speech, with the normaliser's sums from a random stretch before them."""
    frames = np.arange(rng.uniform(0, BLOCK_FRAMES), len(mel) - 1, rng.uniform(0.82, 1.2)).astype(int)  # a new tempo
    frames = np.resize(frames, (max(1, len(frames) // BLOCK_FRAMES), BLOCK_FRAMES))
    mel, speech = mel[frames], speech[frames]
    spoken = np.flatnonzero(speech.any(axis=1) | ~speech.any())
    start = rng.integers(max(1, len(spoken) - blocks + 1))
    chosen = spoken.take(np.arange(start, start + blocks), mode="wrap")
    sums = np.zeros((1, mel.shape[2] + 1), np.float32)
    if rng.random() < 0.7:
        before = spoken.take(np.arange(start - rng.integers(1, LONGEST_HISTORY_BLOCKS), start), mode="wrap")
        speech_mean(sums, mel[before].reshape(1, -1, mel.shape[2]), speech[before].reshape(1, -1))
    return mel[chosen], speech[chosen], sums[0]


def _batch(pieces: Pieces, chosen: Array, blocks: int, bands: int, rng: Rng) -> tuple[Tensor, Tensor]:
    pitches = np.exp(rng.normal(0, PITCH_SPREAD, len(chosen))).round(2)
    spectra = (shift_pitch(pieces.noisier(i, rng), pitch) for i, pitch in zip(chosen, pitches, strict=True))
    crops = [_crop(mel[:, :bands], pieces.speech[i], blocks, rng) for i, mel in zip(chosen, spectra, strict=True)]
    mel, speech, sums = (np.array(part) for part in zip(*crops, strict=True))
    views = [voice_view(mel[:, b], speech_mean(sums, mel[:, b], speech[:, b])) for b in range(blocks)]
    # Noise suppressors and compressors stretch or shrink the dynamic range, by a different amount in each band.
    waves = np.cos(np.pi * np.arange(4)[:, None] * np.linspace(0, 1, bands))
    view = np.concatenate(views, axis=1) * np.exp(rng.normal(0, 0.07, (len(mel), 1, 4)) @ waves).astype(np.float32)
    for example in view:
        if rng.random() < 0.5:
            low = rng.integers(bands)
            example[:, low : low + rng.integers(1, 6)] = 0
    return torch.from_numpy(view), torch.from_numpy(speech.reshape(len(mel), -1)).float()


def _mate(voices: Array, piece: int, rng: Rng) -> int:
    """Another piece of the same voice, if there is one."""
    own = np.flatnonzero(voices == voices[piece])
    return int(rng.choice(own[own != piece])) if len(own) > 1 else piece


def train_voice_net(
    design: Design, pieces: Pieces, recordings: Sequence[Recording], steps: int, checkpoint: Path
) -> bytes:
    """Return the network as ONNX."""
    spoken = np.array([speech.sum() for speech in pieces.speech])
    in_band = (design.bands == NARROW_BANDS) | (pieces.table["handset"] == WIDEBAND)
    usable = np.flatnonzero(in_band & (pieces.table["recording"] != NOBODY) & (spoken >= 2 * BLOCK_FRAMES))
    table = pieces.table[usable]
    voices = speaker_numbers(recordings)[table["recording"]] * len(SPEEDS) + table["speed"]
    origins, names = np.zeros(voices.max() + 1, int), [f"{each.corpus} {each.language}" for each in recordings]
    origins[voices] = np.unique(names, return_inverse=True)[1][table["recording"]]
    # A voice is drawn by the square root of its amount of speech.
    chances = np.cumsum(spoken[usable] / np.sqrt(np.bincount(voices, spoken[usable])[voices]))
    torch.manual_seed(0)
    model = Classifier(design, origins).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(rng: Rng, done: float) -> Tensor:
        firsts = np.searchsorted(chances, rng.random(BATCH // 2) * chances[-1])
        chosen = np.array([*firsts, *(_mate(voices, first, rng) for first in firsts)])
        blocks = 6 if done < 0.85 else 10
        frames, speech = _batch(pieces, usable[chosen], blocks, design.bands, rng)
        cost: Tensor = model(frames, speech, torch.from_numpy(voices[chosen]), MARGIN * min(1, done / 0.6))
        return cost

    descend(model, loss, steps, checkpoint, rate=4e-3, decay=0.1)
    rng = np.random.default_rng(0)
    typical, _ = _batch(pieces, rng.choice(usable, BATCH), TYPICAL_BLOCKS, design.bands, rng)
    network = export(model.network, torch.zeros(2, BLOCK_FRAMES, design.bands), ["hidden"])
    return to_eight_bits(network, np.split(typical.numpy(), TYPICAL_BLOCKS, axis=1))
