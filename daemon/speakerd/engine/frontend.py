"""The speaker-independent first stage, run once over one block from each stream."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from speakerd.engine.cepstra import CONTEXT_FRAMES, features_of
from speakerd.engine.feed import Feed
from speakerd.engine.gate import gate
from speakerd.engine.network import Network
from speakerd.engine.normalise import acoustic_view, speech_mean
from speakerd.engine.spectrum import BANDS, FLOOR, NARROW_BANDS, log_mel
from speakerd.engine.units import BLOCK_FRAMES, Array, Floats

LOOKAHEAD_FRAMES = 4  # the acoustic network labels each frame this much later
_CACHED_BLOCKS = 16  # as many as keep their transforms in cache
_PAST_FRAMES = LOOKAHEAD_FRAMES + CONTEXT_FRAMES
_STATE = np.dtype(
    [
        ("past", "f4", (_PAST_FRAMES, BANDS)),
        ("sound_sums", "f4", (NARROW_BANDS + 1,)),
        ("speech_sums", "f4", (BANDS + 1,)),
        ("open_for", "f4"),
    ]
)


class FrontState(NamedTuple):
    own: Array  # the bytes of one _STATE record, which stack far faster than records do
    network: Floats


class Blocks(NamedTuple):
    """The blocks that hold speech. Each field has a row for each of them, unless it says otherwise."""

    streams: Array  # whose block it is, as an index into the batch
    speech: Array  # [frames], true for speech
    mel: Floats  # [frames, BANDS]
    mean: Floats  # [1, BANDS], of the stream's speech so far
    handset: Floats  # [HANDSETS], logits summed over the speech frames
    features: Floats  # a row for each frame of speech
    states: Floats  # the same, of phone state logits
    samples: Sequence[Floats] = ()  # unless the stream came as spectra


def spectra(feeds: Sequence[Feed]) -> tuple[Floats, list[Floats]]:
    """Take a block from each feed. Return their log-mels, and their samples after the overlap."""
    mel, taken = np.empty((len(feeds), BLOCK_FRAMES, BANDS), np.float32), [feed.take() for feed in feeds]
    for rate in {feed.rate for feed in feeds}:
        rows = [i for i, feed in enumerate(feeds) if feed.rate == rate]
        for some in map(list, batched(rows, _CACHED_BLOCKS, strict=False)):
            mel[some] = log_mel(np.array([taken[i] for i in some]), rate)
    return mel, [samples[-feed.block :] for feed, samples in zip(feeds, taken, strict=True)]


class FrontEnd:
    def __init__(self, network: bytes, features: int) -> None:
        self._network, self._features = Network(network), features

    def start(self) -> FrontState:
        own = np.zeros(1, _STATE)
        own["past"] = np.log(FLOOR)
        return FrontState(own.view(np.uint8), self._network.start())

    def advance(self, states: Sequence[FrontState], mel: Floats) -> Blocks:
        stacked = np.array([state.own for state in states])
        own = stacked.view(_STATE)[:, 0]
        view = acoustic_view(own["sound_sums"], mel)
        logits, phones, handset = self._network.run(view, [state.network for state in states])
        speech = gate(logits, own["open_for"])
        seen = np.concatenate([own["past"], mel], axis=1)
        own["past"] = seen[:, -_PAST_FRAMES:]
        current = slice(CONTEXT_FRAMES, CONTEXT_FRAMES + BLOCK_FRAMES)
        mean = speech_mean(own["speech_sums"], seen[:, current], speech)
        for state, new in zip(states, stacked, strict=True):
            state.own[:] = new

        rows = np.flatnonzero(speech.any(axis=1))
        phones, mean, speech = phones[speech], mean[rows], speech[rows]
        narrow = seen[rows, : BLOCK_FRAMES + 2 * CONTEXT_FRAMES, :NARROW_BANDS]
        narrow -= mean[..., :NARROW_BANDS]
        features = features_of(narrow, self._features)[speech]
        pairs = speech[:, None, ::2] + speech[:, None, 1::2].astype(np.float32)
        return Blocks(rows, speech, seen[rows, current], mean, (pairs @ handset[rows])[:, 0], features, phones)
