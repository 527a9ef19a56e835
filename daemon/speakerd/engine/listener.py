"""Turns each stream's audio into evidence."""

from collections.abc import Sequence

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import quantise
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import Blocks, FrontEnd
from speakerd.engine.tokenizer import Tokenizer
from speakerd.engine.units import Floats


class Hearing:
    """One stream's place in the front end and the tokenizer, and what they have found."""

    def __init__(self, front: FrontEnd, horizon_blocks: int | None) -> None:
        self.front = front.start()
        self.tokenizer = Tokenizer()
        self.heard = Evidence(horizon_blocks)


class Listener:
    def __init__(self, bundle: Bundle) -> None:
        self._front = FrontEnd(bundle.networks["acoustic"])
        self._deviations = bundle.arrays["frontend"]["deviations"]
        self._log_priors = bundle.arrays["frontend"]["state_log_priors"]

    def start(self, horizon_blocks: int | None = None) -> Hearing:
        return Hearing(self._front, horizon_blocks)

    def advance(self, hearings: Sequence[Hearing], mel: Floats) -> Blocks:
        blocks = self._front.advance([hearing.front for hearing in hearings], mel)
        features = quantise(blocks.features[blocks.speech], self._deviations)
        likelihoods = blocks.states[blocks.speech] - self._log_priors
        first = 0
        ends = np.cumsum(blocks.speech.sum(axis=1)).tolist()
        for row, end, handset in zip(blocks.streams.tolist(), ends, blocks.handset, strict=True):
            hearing = hearings[row]
            hearing.heard.add_block(features[first:end], hearing.tokenizer.push(likelihoods[first:end]), handset)
            first = end
        return blocks
