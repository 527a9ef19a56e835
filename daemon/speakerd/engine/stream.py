"""One live audio stream, and what is known about it."""

from dataclasses import dataclass, field
from typing import Literal

from speakerd.engine.decision import Decision
from speakerd.engine.feed import Feed
from speakerd.engine.listener import Hearing


@dataclass(frozen=True)
class Verdict:
    speaker: str | None = None
    llr: float | None = None
    decision: Decision = "undecided"
    scores: dict[str, float] = field(default_factory=dict)
    handset: str | None = None


@dataclass(frozen=True)
class Alert:
    kind: Literal["watchlist", "speaker_change", "replay"]
    speaker: str | None = None  # the voice on a watchlist, or the one replayed
    llr: float | None = None
    watchlists: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Stream:
    feed: Feed
    hearing: Hearing
    claim: str | None = None
    forget_after_s: float | None = None  # of no speech, after which the next voice starts afresh
    verdict: Verdict = field(default_factory=Verdict)
    speech_s: float = 0.0  # since the start, not only within the horizon
    last_speech_s: float = 0.0  # on the stream's own clock
    earlier_s: float = 0.0  # of audio before the last restart
    drop: float = 0.0  # how unlike the rest the latest speech is
    doubts: int = 0  # looks at which another voice may have taken over, for the caller to take
    suspects: list[str] = field(default_factory=list)  # the closest voices on the watchlists
    alerts: list[Alert] = field(default_factory=list)  # raised, and for the caller to take
    raised: set[tuple[str, str | None]] = field(default_factory=set)  # each kind is raised once for a speaker

    def raise_once(self, alert: Alert) -> None:
        if (alert.kind, alert.speaker) not in self.raised:
            self.raised.add((alert.kind, alert.speaker))
            self.alerts.append(alert)

    @property
    def audio_s(self) -> float:
        return self.earlier_s + self.feed.audio_s
