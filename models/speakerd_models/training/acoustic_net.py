"""The acoustic network: one small causal stack that finds speech, phone states and the handset."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speakerd.engine.frontend import LOOKAHEAD_FRAMES
from speakerd.engine.normalise import ACOUSTIC_INPUTS, COARSE_BANDS, acoustic_view
from speakerd.engine.spectrum import NARROW_BANDS
from speakerd.engine.tokenizer import STATES
from speakerd.engine.units import BLOCK_FRAMES, HANDSETS, Array, Floats
from speakerd_models.training.align import UNKNOWN
from speakerd_models.training.descent import descend
from speakerd_models.training.eight_bits import to_eight_bits
from speakerd_models.training.layers import Dense, Memory, TimeDelay, export
from speakerd_models.training.pieces import NOBODY, SPEEDS, Pieces
from speakerd_models.training.prepare import labels_of
from speakerd_models.training.sounds import Rng

WIDTH, CHANNEL_WIDTH = 128, 64
BATCH, BLOCKS = 48, 16
FRAMES = BLOCKS * BLOCK_FRAMES
SPLICED_SHARE = 0.3
TYPICAL_BATCHES = 4
SPEECH_WEIGHT, HANDSET_WEIGHT = 3.0, 0.4


class AcousticNet(nn.Module):
    """Runs on pairs of frames. Only the handset head sees the upper band, so phones do not depend on it."""

    def __init__(self) -> None:
        super().__init__()
        self.inlet = Dense(3 * 2 * NARROW_BANDS, WIDTH)
        self.delays = nn.ModuleList([TimeDelay(WIDTH, dilation) for dilation in (1, 2, 1, 5, 10)])
        self.states = nn.Linear(WIDTH, 2 * STATES)
        self.speech = nn.Linear(WIDTH, 2)
        self.channel = Dense(WIDTH + ACOUSTIC_INPUTS, CHANNEL_WIDTH)
        self.handset = nn.Linear(CHANNEL_WIDTH, len(HANDSETS))

    def forward(self, frames: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Tensor]:
        count = int(frames.shape[1])
        seen = memory.extend(frames[:, :, :-COARSE_BANDS], 1)
        x = self.inlet(torch.cat([seen[:, :-1:2], seen[:, 1::2], seen[:, 2::2]], dim=2))
        for layer in self.delays:
            x = layer(x, memory)
        channel, rows = self.channel(torch.cat([x, frames[:, ::2]], dim=2)), x.reshape(-1, WIDTH)
        handset = self.handset(channel.reshape(-1, CHANNEL_WIDTH)).reshape(-1, count // 2, len(HANDSETS))
        return self.speech(rows).reshape(-1, count), self.states(rows).reshape(-1, count, STATES), handset


class _Examples:
    def __init__(self, pieces: Pieces, alignments: Mapping[int, Array]) -> None:
        self._pieces, self._alignments = pieces, alignments
        recordings = pieces.table["recording"]
        aligned = np.isin(recordings, list(alignments))
        kinds = [(aligned, 0.62), (recordings == NOBODY, 0.2), (recordings != NOBODY, 0.18)]
        self._chances = np.cumsum(sum(kind * share / max(kind.sum(), 1) for kind, share in kinds))

    def _part(self, frames: int, rng: Rng) -> tuple[Floats, Array, Array, int]:
        piece = int(np.searchsorted(self._chances, rng.random() * self._chances[-1]))
        recording, speed, handset, start_s, _, length = self._pieces.table[piece].tolist()
        states = labels_of(
            self._alignments.get(recording, np.zeros(0, np.int8)), start_s, SPEEDS[speed], length, UNKNOWN
        )
        start = rng.integers(max(1, length - frames + 1)) * (rng.random() < 0.8)
        span = np.arange(start, start + frames) % length
        return self._pieces.spectra(piece)[span], self._pieces.speech[piece][span], states[span], handset

    def _example(self, rng: Rng) -> tuple[Floats, Array, Array, int]:
        if rng.random() > SPLICED_SHARE:
            return self._part(FRAMES, rng)
        join = int(rng.integers(BLOCK_FRAMES, FRAMES - BLOCK_FRAMES))
        first, second = self._part(join, rng), self._part(FRAMES - join, rng)
        mel, speech, states = map(np.concatenate, zip(first[:3], second[:3], strict=True))
        return mel, speech, states, UNKNOWN

    def batch(self, rng: Rng) -> list[Tensor]:
        mel, speech, states, handset = map(np.array, zip(*(self._example(rng) for _ in range(BATCH)), strict=True))
        sums = np.zeros((BATCH, NARROW_BANDS + 1), np.float32)
        view = np.concatenate([acoustic_view(sums, block) for block in np.split(mel, BLOCKS, axis=1)], axis=1)
        speech = np.pad(speech, ((0, 0), (LOOKAHEAD_FRAMES, 0)))[:, :FRAMES]
        states = np.pad(states, ((0, 0), (LOOKAHEAD_FRAMES, 0)), constant_values=UNKNOWN)[:, :FRAMES]
        return [torch.from_numpy(a) for a in (view, speech.astype(np.float32), states.astype(np.int64), handset)]


def _entropy(logits: Tensor, labels: Tensor) -> Tensor:
    total = functional.cross_entropy(logits, labels, ignore_index=UNKNOWN, reduction="sum")
    return total / (labels != UNKNOWN).sum().clamp(min=1)


def _finished(model: AcousticNet, examples: _Examples) -> bytes:
    typical = np.concatenate([examples.batch(np.random.default_rng(n))[0] for n in range(TYPICAL_BATCHES)])
    network = export(model, torch.zeros(2, BLOCK_FRAMES, ACOUSTIC_INPUTS), ["speech", "states", "handset"])
    return to_eight_bits(network, np.split(typical, BLOCKS, axis=1))


def train_acoustic_net(pieces: Pieces, alignments: Mapping[int, Array], steps: int, checkpoint: Path) -> bytes:
    torch.manual_seed(0)
    model, examples = AcousticNet(), _Examples(pieces, alignments)

    def loss(rng: Rng, _done: float) -> Tensor:
        view, speech, states, handset = examples.batch(rng)
        found_speech, found_states, found_handset = model(view, Memory(None))
        weights = speech[:, None, ::2]
        pooled = (weights @ found_handset)[:, 0] / weights.sum(2).clamp(min=1)
        return (
            _entropy(found_states.reshape(-1, STATES), states.flatten())
            + SPEECH_WEIGHT * functional.binary_cross_entropy_with_logits(found_speech, speech)
            + HANDSET_WEIGHT * _entropy(pooled, handset.where(speech.sum(1) > 2 * BLOCK_FRAMES, UNKNOWN))
        )

    descend(model, loss, steps, checkpoint, rate=4e-3, decay=0.03)
    return _finished(model, examples)
