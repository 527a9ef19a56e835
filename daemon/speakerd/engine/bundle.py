"""A set of trained models, in memory."""

from dataclasses import dataclass, field

from speakerd.engine.units import Arrays


@dataclass
class Bundle:
    networks: dict[str, bytes] = field(default_factory=dict)  # ONNX, by part
    arrays: dict[str, Arrays] = field(default_factory=dict)  # by part, then by name
    hash: str = ""
