"""One live audio stream, and what is known about it."""

from dataclasses import dataclass, field

from speakerd.engine.decision import Decision
from speakerd.engine.evidence import Tape
from speakerd.engine.feed import Feed
from speakerd.engine.listener import Hearing
from speakerd.engine.voice import Voice


@dataclass(frozen=True)
class Verdict:
    speaker: str | None = None
    llr: float | None = None
    decision: Decision = "undecided"
    scores: dict[str, float] = field(default_factory=dict)
    handset: str | None = None


@dataclass(eq=False)
class Stream:
    feed: Feed
    hearing: Hearing
    claim: str | None = None
    forget_after_s: float | None = None  # of no speech, after which the next voice starts afresh
    verdict: Verdict = field(default_factory=Verdict)
    speech_s: float = 0.0  # since the start, not only within the horizon
    last_speech_s: float = 0.0  # on the stream's own clock
    memos: dict[Voice, list[Tape]] = field(default_factory=dict)  # for each voice being compared, one a scorer
