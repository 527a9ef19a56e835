"""The embedding networks: causal stacks over log-mels, trained to tell speakers apart."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speakerd.engine.scorers.embedding import Embedding, Wideband
from speakerd.engine.units import BLOCK_FRAMES, Array
from speakerd_models.training.corpus import Recording
from speakerd_models.training.descent import descend, short_floats
from speakerd_models.training.eight_bits import to_eight_bits
from speakerd_models.training.layers import Convolution, Dense, Memory, TimeDelay, export
from speakerd_models.training.pieces import Pieces
from speakerd_models.training.sounds import Rng
from speakerd_models.training.voice_examples import VoiceExamples

CHANNELS, WIDTH, POOLED, DIMENSIONS = 16, 192, 448, 160
STRIDE = 4
BATCH = 64
MARGIN, SCALE, PAIR_SCALE = 0.2, 24.0, 15.0
HEAD_START = 0.25  # over the voices of other corpora and languages, so that little is gained by telling those apart
WIDEBAND_STEPS_SHARE = 0.28
TYPICAL_BLOCKS = 12


class VoiceNet(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.bands = bands
        self.convolutions = nn.ModuleList(
            [
                Convolution(1, CHANNELS, (2, 1)),
                Convolution(CHANNELS, 2 * CHANNELS, (1, 2)),
                Convolution(2 * CHANNELS, 2 * CHANNELS, (2, 1)),
                Convolution(2 * CHANNELS, 3 * CHANNELS, (1, 2)),
                Convolution(3 * CHANNELS, 3 * CHANNELS),
            ]
        )
        self.inlet = Dense(3 * CHANNELS * bands // 4, WIDTH)
        self.delays = nn.ModuleList([TimeDelay(WIDTH, dilation) for dilation in (1, 2, 3)])
        self.outlet = Dense(WIDTH, POOLED)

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

    def __init__(self, bands: int, origins: Array) -> None:
        super().__init__()
        self.network = VoiceNet(bands).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(2 * POOLED, affine=False)
        self.projection = nn.Linear(2 * POOLED, DIMENSIONS, bias=False)
        self.voices = nn.Parameter(torch.randn(len(origins), DIMENSIONS) * 0.025)
        self._origins = torch.from_numpy(origins)

    def forward(self, frames: Tensor, speech: Tensor, voice: Tensor, margin: float) -> Tensor:
        with short_floats():
            hidden = self.network(frames, Memory(None))[0].float()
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

    def moved_up(self, bands: slice) -> Classifier:
        """A copy for these bands, which as yet gives no weight to those above its own."""
        moved, weights = Classifier(bands.stop - bands.start, self._origins.numpy()), self.state_dict()
        inlet = weights[name := "network.inlet.linear.weight"]
        each = inlet.shape[1] // self.network.bands
        inlet = functional.pad(inlet, (-each * bands.start, each * (bands.stop - self.network.bands)))
        moved.load_state_dict(weights | {name: inlet})
        return moved


def _pair_loss(embedding: Tensor, voice: Tensor) -> Tensor:
    """Each example has to pick its own voice from all the others of the batch."""
    itself = torch.eye(len(voice), dtype=torch.bool)
    matches = functional.normalize(((voice[:, None] == voice) & ~itself).float(), p=1)
    return functional.cross_entropy((PAIR_SCALE * embedding @ embedding.T).masked_fill(itself, -100), matches)


def _train(model: Classifier, examples: VoiceExamples, steps: int, checkpoint: Path, start: float) -> bytes:
    """`start` is how far the margin and the length of crops have grown at the first step, from 0 to 1."""

    def loss(rng: Rng, done: float) -> Tensor:
        done = start + (1 - start) * done
        cost: Tensor = model(*examples.batch(BATCH, 6 if done < 0.85 else 10, rng), MARGIN * min(1, done / 0.6))
        return cost

    descend(model, loss, steps, checkpoint, rate=4e-3 * (1 - start), decay=0.1)
    typical, *_ = examples.batch(BATCH, TYPICAL_BLOCKS, np.random.default_rng(0))
    network = export(model.network, torch.zeros(2, BLOCK_FRAMES, model.network.bands), ["hidden"])
    return to_eight_bits(network, np.split(typical.numpy(), TYPICAL_BLOCKS, axis=1))


def train_voice_nets(
    mixed: Pieces, wideband: Pieces, recordings: Sequence[Recording], steps: int, work: Path
) -> tuple[bytes, bytes]:
    """Return `embedding` and `wideband` as ONNX. The second carries on from what the first learnt."""
    torch.manual_seed(0)
    narrow, wide = (
        VoiceExamples(mixed, recordings, Embedding.bands),
        VoiceExamples(wideband, recordings, Wideband.bands),
    )
    model, further = Classifier(Embedding.bands.stop, narrow.origins), math.ceil(WIDEBAND_STEPS_SHARE * steps)
    embedding = _train(model, narrow, steps, work / "embedding.pt", 0)
    return embedding, _train(model.moved_up(Wideband.bands), wide, further, work / "wideband.pt", 0.25)
