"""The embedding networks: causal stacks over log-mels, trained to tell speakers apart."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speakerd.engine.normalise import speech_mean, voice_view
from speakerd.engine.spectrum import BANDS, NARROW_BANDS
from speakerd.engine.units import BLOCK_FRAMES, WIDEBAND, Array, Floats
from speakerd_models.training.descent import descend
from speakerd_models.training.eight_bits import to_eight_bits
from speakerd_models.training.layers import Convolution, Dense, Memory, TimeDelay, export
from speakerd_models.training.pieces import NOBODY, SPEEDS, Pieces
from speakerd_models.training.sounds import Rng

DIMENSIONS = 160
STRIDE = 4
BATCH = 64
MARGIN, SCALE = 0.22, 30.0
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
    """Pools the mean and deviation of speech frames, and scores them by an additive-margin softmax."""

    def __init__(self, design: Design, voices: int) -> None:
        super().__init__()
        self.network = VoiceNet(design)
        self.norm = nn.BatchNorm1d(2 * design.pooled, affine=False)
        self.projection = nn.Linear(2 * design.pooled, DIMENSIONS, bias=False)
        self.voices = nn.Parameter(torch.randn(voices, DIMENSIONS) * 0.1)

    def forward(self, frames: Tensor, speech: Tensor, voice: Tensor, margin: float) -> Tensor:
        (hidden,) = self.network(frames, Memory(None))
        weights = speech.reshape(len(speech), 1, -1, STRIDE).sum(3) + 1e-4
        weights = weights / weights.sum(2, keepdim=True)
        mean = (weights @ hidden)[:, 0]
        deviation = ((weights @ hidden**2)[:, 0] - mean**2 + 1e-3).sqrt()
        embedding = self.projection(functional.dropout(self.norm(torch.cat([mean, deviation], 1)), 0.1))
        cosine = functional.normalize(embedding) @ functional.normalize(self.voices).T
        cosine = cosine.scatter_add(1, voice[:, None], torch.full((len(voice), 1), -margin))
        return functional.cross_entropy(SCALE * cosine, voice)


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
    crops = [_crop(pieces.noisier(i, rng)[:, :bands], pieces.speech[i], blocks, rng) for i in chosen]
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


def train_voice_net(design: Design, pieces: Pieces, speakers: Array, steps: int, checkpoint: Path) -> bytes:
    """Return the network as ONNX. `speakers` holds a number for the speaker of each recording."""
    spoken = np.array([speech.sum() for speech in pieces.speech])
    in_band = (design.bands == NARROW_BANDS) | (pieces.table["handset"] == WIDEBAND)
    usable = np.flatnonzero(in_band & (pieces.table["recording"] != NOBODY) & (spoken >= 2 * BLOCK_FRAMES))
    table = pieces.table[usable]
    voices = speakers[table["recording"]] * len(SPEEDS) + table["speed"]
    # A voice is drawn by the square root of its amount of speech.
    chances = np.cumsum(spoken[usable] / np.sqrt(np.bincount(voices, spoken[usable])[voices]))
    torch.manual_seed(0)
    model = Classifier(design, int(voices.max()) + 1).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(rng: Rng, done: float) -> Tensor:
        chosen = np.searchsorted(chances, rng.random(BATCH) * chances[-1])
        blocks = 6 if done < 0.5 else 8 if done < 0.9 else 12
        frames, speech = _batch(pieces, usable[chosen], blocks, design.bands, rng)
        cost: Tensor = model(frames, speech, torch.from_numpy(voices[chosen]), MARGIN * min(1, done / 0.3))
        return cost

    descend(model, loss, steps, checkpoint, rate=3e-3, decay=0.1)
    rng = np.random.default_rng(0)
    typical, _ = _batch(pieces, rng.choice(usable, BATCH), TYPICAL_BLOCKS, design.bands, rng)
    network = export(model.network, torch.zeros(2, BLOCK_FRAMES, design.bands), ["hidden"])
    return to_eight_bits(network, np.split(typical.numpy(), TYPICAL_BLOCKS, axis=1))
