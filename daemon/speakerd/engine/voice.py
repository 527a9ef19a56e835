"""An enrolled speaker, as the engine sees one."""

from dataclasses import dataclass

import msgspec
import numpy as np

from speakerd.engine.units import Array, Arrays, Floats


@dataclass(eq=False, frozen=True)
class Voice:
    models: dict[str, Arrays]  # by scorer
    norms: Floats
    speech_s: float
    handsets: Floats  # posteriors
    wording: Floats  # these two are for `caution`
    strangeness: float

    @property
    def vector(self) -> Floats:
        return self.models["embedding"]["vector"]

    def to_bytes(self) -> bytes:
        def plain(array: Array) -> tuple[str, tuple[int, ...], bytes]:
            return array.dtype.str, array.shape, array.tobytes()

        return msgspec.msgpack.encode(list(vars(self).values()), enc_hook=plain)

    @classmethod
    def from_bytes(cls, packed: bytes) -> Voice:
        def array(kind: str, shape: list[int], content: bytes) -> Array:
            return np.frombuffer(content, kind).reshape(shape).copy()  # read-only, it would need kernels of its own

        models, norms, speech_s, handsets, wording, strangeness = msgspec.msgpack.decode(packed)
        arrays = {scorer: {name: array(*each) for name, each in model.items()} for scorer, model in models.items()}
        return cls(arrays, array(*norms), speech_s, array(*handsets), array(*wording), strangeness)
