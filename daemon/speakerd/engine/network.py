"""Causal ONNX networks, run on one block from each of many streams."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import onnxruntime

from speakerd.engine.units import Array, Floats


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
        state = self._session.get_inputs()[1]
        self._state = np.zeros(state.shape[1], np.uint8 if state.type == "tensor(uint8)" else np.float32)
        self.width: int = self._session.get_outputs()[0].shape[-1]

    def start(self) -> Array:
        return self._state.copy()

    def run(self, frames: Floats, states: Sequence[Array]) -> list[Floats]:
        """Advance `states` in place."""
        *outputs, following = self._session.run(None, {"frames": frames, "state": np.array(states)})
        for state, new in zip(states, following, strict=True):
            state[:] = new
        return outputs
