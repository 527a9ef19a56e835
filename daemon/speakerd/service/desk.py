"""Where streams are scored, on a thread or in a process of its own: orders come in, and reports go out."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge, Rules
from speakerd.engine.roster import Roster
from speakerd.engine.stream import Alert, Stream, Verdict
from speakerd.engine.units import Audio
from speakerd.errors import InputError
from speakerd.ingest.pcm import Encoding, Format, decode
from speakerd.service.voices import StoredRoster
from speakerd.store.database import Store

log = structlog.get_logger()


class Setup(NamedTuple):
    bundle: Bundle
    scorers: tuple[str, ...]
    data_dir: Path
    store_key: Path | None
    rehearsal: Audio | None


class Start(NamedTuple):
    """Of a stream with no evidence, which may have a past."""

    format: Format
    forget_after_s: float | None
    judged: bool
    audio_s: float
    speech_s: float
    raised: set[tuple[str, str | None]]


class Order(msgspec.Struct):
    """It and Report are structs, which cross to a process faster than named tuples."""

    key: int
    start: Start | None
    claim: str | None
    pcm: bytes | bytearray
    closing: bool
    outdated: bool  # the verdict must be made again, speech or not


class Tick(NamedTuple):
    orders: list[Order]
    ended: list[int]
    rules: Rules
    version: int  # of the store


class Report(msgspec.Struct):
    audio_s: float
    speech_s: float
    waiting_s: float
    ready: bool  # another block is there
    judged: bool
    verdict: Verdict
    alerts: list[Alert]
    doubts: int


class Outcome(NamedTuple):
    reports: dict[int, Report]  # an order that failed has none
    stages_s: dict[str, float]  # of CPU


class _Seat:
    __slots__ = ("alone", "encoding", "judged", "stream")

    def __init__(self, stream: Stream, encoding: Encoding, judged: bool) -> None:
        self.stream, self.encoding, self.judged = stream, encoding, judged
        self.alone = False  # it was in a batch that failed


class Desk:
    def __init__(self, setup: Setup) -> None:
        self._stages_s: dict[str, float] = defaultdict(float)
        self._lapped = time.thread_time()
        self._engine = Engine(setup.bundle, setup.scorers, lap=self._lap)
        self._judge, self._seats = Judge(self._engine), dict[int, _Seat]()
        self._store = Store(setup.data_dir, setup.store_key)
        self._roster = StoredRoster(self._store, self._engine.key)
        if setup.rehearsal:
            self._rehearse(setup.rehearsal)

    def close(self) -> None:
        self._store.close()
        vars(self).clear()  # the engine refers back to this desk, so neither would go until a full collection

    def _rehearse(self, speech: Audio) -> None:
        """Enrol and verify once, so that no caller waits for a kernel to be compiled or loaded."""
        with suppress(InputError):  # a bundle need not find speech in it
            voice, stream = self._engine.enrol(self._engine.hear([speech]), 0, normed=False), self._engine.load(speech)
            while stream.feed.ready:
                if self._engine.listen([stream]):
                    self._judge.judge([stream], Roster({"": voice}))

    def _lap(self, stage: str) -> None:
        now = time.thread_time()
        self._stages_s[stage] += now - self._lapped
        self._lapped = now

    def _take(self, order: Order) -> _Seat:
        if start := order.start:
            stream = self._engine.open(start.format.rate, order.claim)
            stream.forget_after_s, stream.raised = start.forget_after_s, start.raised
            stream.earlier_s = stream.last_speech_s = start.audio_s
            stream.speech_s, stream.verdict = start.speech_s, Verdict(order.claim)
            self._seats[order.key] = _Seat(stream, start.format.encoding, start.judged)
        seat = self._seats[order.key]
        if seat.stream.claim != order.claim:
            seat.stream.claim, seat.stream.verdict = order.claim, Verdict(order.claim)
        if order.pcm:
            seat.stream.feed.push(decode(order.pcm, seat.encoding))
        if order.closing:
            seat.stream.feed.close()
        return seat

    @staticmethod
    def _tried(work: Callable[[], object]) -> bool:
        try:
            work()
        except Exception:
            log.exception("scoring failed")
            return False
        return True

    def _listen(self, seats: Sequence[_Seat], failed: set[_Seat]) -> set[Stream]:
        """A block cannot be heard twice. After a failure each stream's next is heard alone, which finds the cause."""
        speaking: set[Stream] = set()
        for batch in ([seat for seat in seats if not seat.alone], *([seat] for seat in seats if seat.alone)):
            streams = [seat.stream for seat in batch]
            heard = not batch or self._tried(lambda: speaking.update(self._engine.listen(streams)))  # noqa: B023
            if not heard and len(batch) == 1:
                failed.update(batch)
            for seat in batch:
                seat.alone = not heard or (seat.alone and seat.stream not in speaking)
        return speaking

    def _decide(self, seats: Sequence[_Seat], failed: set[_Seat]) -> None:
        if seats and not self._tried(lambda: self._judge.judge([seat.stream for seat in seats], self._roster)):
            if len(seats) == 1:
                failed.update(seats)
            for seat in seats if len(seats) > 1 else ():
                self._decide([seat], failed)

    def tick(self, tick: Tick) -> Outcome:
        """Advance each ordered stream by at most one block."""
        self._stages_s, self._lapped = defaultdict(float), time.thread_time()
        for key in tick.ended:
            self._seats.pop(key, None)
        if tick.rules != self._judge.rules:
            with suppress(InputError):  # for the last moment of a reload, the rules may be another bundle's
                self._judge = Judge(self._engine, tick.rules)
        self._tried(lambda: self._roster.catch_up(tick.version))
        seats, failed = dict[int, _Seat](), set[_Seat]()
        for order in tick.orders:
            self._tried(lambda: seats.setdefault(order.key, self._take(order)))  # noqa: B023
        self._lap("decoding")
        changed = self._listen([seat for seat in seats.values() if seat.stream.feed.ready], failed)
        outdated = (seats[order.key].stream for order in tick.orders if order.outdated and order.key in seats)
        changed.update(stream for stream in outdated if stream.hearing.heard.speech_s)
        self._decide([s for s in seats.values() if s.stream in changed and s.judged and s not in failed], failed)
        reports = {key: _report(s.stream, s.stream in changed) for key, s in seats.items() if s not in failed}
        self._lap("decisions")
        return Outcome(reports, self._stages_s)


def _report(stream: Stream, judged: bool) -> Report:
    feed, alerts, doubts = stream.feed, stream.alerts, stream.doubts
    stream.alerts, stream.doubts = [], 0
    return Report(stream.audio_s, stream.speech_s, feed.waiting_s, feed.ready, judged, stream.verdict, alerts, doubts)
