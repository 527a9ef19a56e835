"""Turns each stream's audio into evidence."""

from collections.abc import Callable, Sequence

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import quantise
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import LOOKAHEAD_FRAMES, Blocks, FrontEnd
from speakerd.engine.tokenizer import Tokenizer
from speakerd.engine.units import BLOCK_FRAMES, Array, Floats

DICTATED = 100.0  # a log-likelihood that the search cannot but follow


class Hearing:
    """One stream's place in the front end and the tokenizer, and what they have found."""

    def __init__(self, front: FrontEnd, horizon_blocks: int | None) -> None:
        self.front = front.start()
        self.tokenizer = Tokenizer()
        self.heard = Evidence(horizon_blocks)
        self.blocks = 0
        self.alignment: Array | None = None  # another recogniser's state for each frame; negative where it has none

    def dictate(self, likelihoods: Floats, speech: Array) -> None:
        assert self.alignment is not None
        frames = (self.blocks - 1) * BLOCK_FRAMES - LOOKAHEAD_FRAMES + np.flatnonzero(speech)
        states = self.alignment.take(frames, mode="clip")
        likelihoods[states >= 0, states[states >= 0]] += DICTATED


class Listener:
    def __init__(self, bundle: Bundle, lap: Callable[[str], None] = lambda _stage: None) -> None:
        self._lap = lap
        self._deviations = bundle.arrays["frontend"]["deviations"]
        self._log_priors = bundle.arrays["frontend"]["state_log_priors"]
        self._front = FrontEnd(bundle.networks["acoustic"], len(self._deviations))

    def start(self, horizon_blocks: int | None = None) -> Hearing:
        return Hearing(self._front, horizon_blocks)

    def advance(self, hearings: Sequence[Hearing], mel: Floats) -> Blocks:
        blocks = self._front.advance([hearing.front for hearing in hearings], mel)
        self._lap("acoustic")
        for hearing in hearings:
            hearing.blocks += 1
        features, handsets = quantise(blocks.features, self._deviations), blocks.handset.astype(float)
        likelihoods = np.subtract(blocks.states, self._log_priors, out=blocks.states)
        first, ends = 0, np.cumsum(blocks.speech.sum(axis=1)).tolist()
        for n, (row, end) in enumerate(zip(blocks.streams.tolist(), ends, strict=True)):
            hearing = hearings[row]
            if hearing.alignment is not None:
                hearing.dictate(likelihoods[first:end], blocks.speech[n])
            tokens = hearing.tokenizer.push(likelihoods[first:end])
            hearing.heard.add_block(features[first:end], tokens, handsets[n])
            first = end
        self._lap("tokenizer")
        return blocks
