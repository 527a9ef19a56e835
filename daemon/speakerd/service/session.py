"""One stream as the event loop holds it: the audio that waits, and the events that it has sent."""

import asyncio
import itertools
import math
import time
from collections import deque
from dataclasses import replace

import msgspec

from speakerd.engine.stream import Verdict
from speakerd.engine.units import BLOCKS_PER_S, engine_rate
from speakerd.ingest.legs import Opening
from speakerd.service.desk import Order, Report, Start
from speakerd_client.events import EVENT_TYPES, VERSION, Alert, Event, EventType

SLICE_S = 2  # of a backlog, decoded at a time
HISTORY_SCORES = 240
_keys = itertools.count()


class Session:
    def __init__(self, opening: Opening, enrolling: bool = False, forget_after_s: float | None = None) -> None:
        self.id, self.source, self.format, self.claim = opening.stream, opening.source, opening.format, opening.claim
        self.key, self.opened_at, self.lane = next(_keys), time.monotonic(), 0
        self.enrolling = enrolling  # it is recorded, and neither judged nor published
        self.recording = bytearray() if enrolling else None
        self.inbox = bytearray()
        self.wanted = self.format.bytes_per_s // BLOCKS_PER_S  # bytes that complete the next block
        self._ordered = 0  # bytes since the last start
        self.ending: str | None = None  # why, once no more audio will be taken
        self.outdated = False  # the verdict must be made again, speech or not
        self.starting = True  # the next order begins with no evidence
        self.problem: str | None = None
        self.problem_is_new = False
        self.packets = opening.packets
        self.alerts: list[str] = []
        self.doubts = 0  # looks at which another voice may have taken over
        self.waiters: list[asyncio.Future[Event]] = []
        self.history: deque[tuple[float, float | None]] = deque(maxlen=HISTORY_SCORES)
        self.report = Report(0.0, 0.0, 0.0, False, False, Verdict(self.claim), [], 0)
        self._forget_after_s, self._claimed, self._closed = forget_after_s, self.claim is not None, False
        self._raised: set[tuple[str, str | None]] = set()
        self._sent = dict.fromkeys(EVENT_TYPES, 0)
        self.state = self.event("start")

    @property
    def backlog_s(self) -> float:
        return len(self.inbox) / self.format.bytes_per_s + self.report.waiting_s

    def is_live(self, now: float) -> bool:
        """Whether its audio has come no faster than real time."""
        return self.report.audio_s + self.backlog_s <= now - self.opened_at + 1

    def missing(self) -> int:
        """The bytes up to the next block's end, however far scoring has got. A resampler's delay hides that end."""
        if self.starting or self.format.rate != engine_rate(self.format.rate):
            return 1
        block = self.format.bytes_per_s // BLOCKS_PER_S
        return block - (self._ordered + len(self.inbox)) % block

    def order(self) -> Order:
        """What the desk needs next. Its audio leaves the inbox."""
        report, size, start, pcm = self.report, self.format.sample_bytes, None, bytearray()
        if self.starting:
            past = report.audio_s + report.waiting_s, report.speech_s, set(self._raised)
            start = Start(self.format, self._forget_after_s, not self.enrolling, *past)
        if start or not report.ready:
            pcm = self.inbox[: min(len(self.inbox) - len(self.inbox) % size, SLICE_S * self.format.bytes_per_s)]
            del self.inbox[: len(pcm)]
            self._ordered = len(pcm) + (0 if start else self._ordered)
        self._claimed, self._closed = self.claim is not None, bool(self.ending) and len(self.inbox) < size
        order = Order(self.key, start, self.claim, pcm, self._closed, self.outdated)
        self.starting = self.outdated = False
        return order

    def take(self, report: Report) -> None:
        self.report = report
        self.doubts += report.doubts
        if report.alerts:
            self._raised |= {(alert.kind, alert.speaker) for alert in report.alerts}
        missing = math.ceil((1 / BLOCKS_PER_S - report.waiting_s) * self.format.rate - 1e-6)
        self.wanted = max(missing, 1) * self.format.sample_bytes

    def withdraw(self) -> None:
        """Audio went unheard, so the verdict no longer stands."""
        self.report = msgspec.structs.replace(self.report, verdict=Verdict(self.claim), judged=False, alerts=[])

    def caught_up(self) -> bool:
        """After a tick: whether nothing is left to do until more arrives."""
        unfinished = self.outdated or self.starting or (self.ending and not self._closed)
        return not (self.report.ready or unfinished or len(self.inbox) >= self.wanted)

    def event(self, kind: EventType, alert: Alert | None = None) -> Event:
        """The next event of this type, which is counted as sent."""
        report, verdict, seq = self.report, self.report.verdict, self._sent[kind]
        self._sent[kind] += 1
        if alert and alert["kind"] not in self.alerts:
            self.alerts = [*self.alerts, alert["kind"]]
        if kind == "score":
            self.history.append((report.audio_s, verdict.llr))
        self.state = Event(
            v=VERSION,
            type=kind,
            stream=self.id,
            seq=seq,
            time=time.time(),
            source=self.source,
            claimed=self._claimed,
            audio_s=report.audio_s,
            speech_s=round(report.speech_s, 4),
            alerts=self.alerts,
            alert=alert,
            problem=self.problem if verdict.llr is None else None,
            reason=self.ending if kind == "end" else None,
            packets=self.packets and dict(self.packets),
            **vars(verdict),
        )
        return self.state

    def latest(self) -> Event:
        """The last event, with the clock brought up to date."""
        return replace(self.state, audio_s=self.report.audio_s)
