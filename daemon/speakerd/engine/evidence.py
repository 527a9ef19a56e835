"""What has been heard of one voice, back to the horizon."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from speakerd.engine.tape import Tape
from speakerd.engine.units import FRAMES_PER_S, HANDSETS, Array, Arrays


class Evidence:
    def __init__(self, horizon_blocks: int | None = None) -> None:
        self.horizon = horizon_blocks
        self.changed_at = 0  # the block at which another voice was last noticed
        self.features = Tape()  # int8, a row for each speech frame
        self.blocks = Tape()  # (first frame, end frame) of each block that holds speech
        self.tokens = Tape()  # in the tokenizer's columns
        self.handsets = Tape()  # the summed logits of each block
        self.handset_sums = np.zeros(len(HANDSETS))  # of those blocks
        self.tapes: defaultdict[str, Tape] = defaultdict(Tape)  # what scorers derive, whoever is claimed
        self.states: dict[str, Any] = {}  # what scorers carry from block to block
        self.memos: dict[Hashable, dict[str, Tape]] = {}  # for each voice being compared, a tape for each scorer

    def add_block(self, features: Array, tokens: Array, handset: Array) -> None:
        first = self.features.end
        self.features.append(features)
        self.blocks.append_row((first, self.features.end))
        self.tokens.append(tokens)
        self.handsets.append_row(handset)
        self.handset_sums += handset
        if self.horizon and len(self.blocks) > self.horizon:
            self.forget_before(self.blocks.end - self.horizon)

    def forget_before(self, block: int) -> None:
        self.blocks.forget_before(block)
        for row in self.handsets.rows[: max(block - self.handsets.first, 0)]:
            self.handset_sums -= row
        self.handsets.forget_before(block)
        self.features.forget_before(self.blocks.rows.item(0))
        if len(self.tokens):
            self.tokens.forget_before(self.tokens.first + int(self.tokens.rows[:, 1].searchsorted(self.features.first)))

    @property
    def speech_s(self) -> float:
        return len(self.features) / FRAMES_PER_S


_STORED = ("features", "blocks", "tokens")
_DERIVED = "tape of "


def pack(many: Sequence[Evidence], derived: Sequence[str] = ()) -> Arrays:
    """The frames and tokens of evidence that has forgotten nothing, for a bundle.

    `derived` names scorers' tapes, with a row for each frame, that take long to make again.
    """
    arrays = {name: np.concatenate([getattr(heard, name).rows for heard in many]) for name in _STORED}
    arrays |= {_DERIVED + name: np.concatenate([heard.tapes[name].rows for heard in many]) for name in derived}
    return arrays | {"counts": np.array([[len(getattr(heard, name)) for name in _STORED] for heard in many])}


def unpack(arrays: Arrays) -> list[Evidence]:
    many = [Evidence() for _ in arrays["counts"]]
    for name, counts in zip(_STORED, arrays["counts"].T, strict=True):
        for heard, rows in zip(many, np.split(arrays[name], np.cumsum(counts)[:-1]), strict=True):
            getattr(heard, name).append(rows)
    for key in (key for key in arrays if key.startswith(_DERIVED)):
        for heard, rows in zip(many, np.split(arrays[key], np.cumsum(arrays["counts"][:, 0])[:-1]), strict=True):
            heard.tapes[key.removeprefix(_DERIVED)].append(rows)
    return many
