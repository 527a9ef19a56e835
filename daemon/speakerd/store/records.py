"""What the store holds."""

from typing import Any, NamedTuple


class Recording(NamedTuple):
    rate: int
    pcm: bytes  # s16

    @property
    def seconds(self) -> float:
        return len(self.pcm) / 2 / self.rate


class Speaker(NamedTuple):
    name: str
    created: float
    updated: float
    recordings: int
    audio_s: float
    speech_s: float
    handset: str
    expires: float | None
    watchlists: list[str]


class Built(NamedTuple):
    """What one engine makes of a speaker's recordings."""

    engine: str
    vector: bytes
    models: bytes
    speech_s: float
    handset: str


class Entry(NamedTuple):
    """Of the audit trail."""

    time: float
    action: str
    speaker: str | None
    facts: dict[str, Any]


class Key(NamedTuple):
    """A client's public CURVE key."""

    name: str
    public: str
    roles: list[str]
