"""What the daemon publishes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NotRequired, TypedDict, get_args

VERSION = 1
EventType = Literal["start", "score", "decision", "alert", "end"]
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)
SUBSCRIPTION_MARK = b"subscribed/"  # no event has such a topic; see the control socket's `subscribed`


def topic(kind: EventType, stream: str) -> bytes:
    return f"{kind}/{stream}/".encode()


class Alert(TypedDict):
    kind: Literal["watchlist", "speaker_change", "replay", "problem"]
    speaker: NotRequired[str | None]  # the voice on a watchlist, or the one replayed
    llr: NotRequired[float | None]
    watchlists: NotRequired[list[str]]


@dataclass
class Event:
    """Every event holds the stream's whole state."""

    v: int
    type: EventType
    stream: str
    seq: int  # counted from 0 for each topic
    time: float  # Unix seconds
    source: str = ""
    speaker: str | None = None  # the claimed speaker, or else the best match
    claimed: bool = False
    llr: float | None = None  # natural-log likelihood ratio
    decision: Literal["accept", "reject", "undecided"] = "undecided"
    scores: dict[str, float] = field(default_factory=dict)
    audio_s: float = 0.0
    speech_s: float = 0.0
    handset: str | None = None
    alerts: list[str] = field(default_factory=list)  # the kinds raised so far
    alert: Alert | None = None  # in an `alert` event
    problem: str | None = None  # why the audio cannot be scored
    reason: str | None = None  # in an `end` event: why
    packets: dict[str, int] | None = None  # of an RTP stream: received, lost and duplicates

    @classmethod
    def from_map(cls, keys: Mapping[str, Any]) -> Event:
        """Keys that a later daemon adds are passed over."""
        return cls(**{name: keys[name] for name in _NAMES if name in keys})


_NAMES = [each.name for each in fields(Event)]
