"""Causal ONNX networks, run on one block from each of many streams."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import onnxruntime

from speakerd.engine.units import Floats


@lru_cache(maxsize=8)
def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # a pattern is kept for every batch size ever seen
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Network:
    """Takes `frames` and `state`; returns its outputs and then the next state."""

    def __init__(self, model: bytes) -> None:
        self._session = open_session(model)
        self._state_size = self._session.get_inputs()[1].shape[1]
        self.width: int = self._session.get_outputs()[0].shape[-1]

    def start(self) -> Floats:
        return np.zeros(self._state_size, np.float32)

    def run(self, frames: Floats, states: Sequence[Floats]) -> list[Floats]:
        """Advance `states` in place."""
        *outputs, following = self._session.run(None, {"frames": frames, "state": np.array(states)})
        for state, new in zip(states, following, strict=True):
            state[:] = new
        return outputs
