"""Time alignments scored with speaker-adapted monophone mixtures: the LVCSR system of the Dragon paper, section 2."""

from collections.abc import Sequence

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.gmm import TOP, Adapted, powers, span_ratios, top_components
from speakerd.engine.tape import Tape
from speakerd.engine.tokenizer import LENGTH, START, frame_states
from speakerd.engine.units import Array, Arrays, Floats


class PhoneGmm(Adapted):
    """`bounds` says which components are each state's. Frames between tokens are not scored."""

    kind = "phone_gmm"
    relevance = 8.0

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        super().__init__(bundle, name)
        self._bounds = self.arrays["bounds"].tolist()

    def _align_tokens(self, heard: Evidence) -> None:
        """Up to the end of the latest token: each frame's top components among those of its state."""
        tape = heard.tapes[self._top_name]
        tape.forget_before(heard.features.first)
        tokens = heard.tokens.rows
        if len(tokens) and len(tokens := tokens[tokens[:, START].searchsorted(tape.end) :]):
            frames, states = frame_states(tokens)
            x = powers(heard.features.since(tape.end)[frames - tape.end])
            top = np.zeros((frames[-1] + 1 - tape.end, 2, TOP), np.uint16)
            for state in np.unique(states).tolist():
                own, (first, end) = states == state, self._bounds[state : state + 2]
                found = top_components(x[own] @ self._densities[:, first:end])
                found[:, 0] += first
                top[frames[own] - tape.end] = found
            tape.append(top)

    def _align(self, many: Sequence[Evidence]) -> None:
        for heard in many:
            self._align_tokens(heard)

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        if len(tokens := memo.unseen(heard.tokens)):
            first, top = int(tokens[0, START]), heard.tapes[self._top_name]
            if top.end < tokens[-1, START] + tokens[-1, LENGTH]:
                self._align_tokens(heard)
            spans: Array = np.cumsum(tokens[:, START : LENGTH + 1], axis=1, dtype=np.int64)
            memo.append(span_ratios(heard.features.since(first), top.since(first), spans, model["rows"]))
        return float(memo.rows.sum() / heard.tokens.rows[:, LENGTH].sum()) if len(memo) else np.nan
