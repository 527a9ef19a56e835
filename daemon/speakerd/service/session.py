"""One stream as the daemon holds it: the audio that waits, and the events that it has sent."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from speakerd.engine.stream import Stream, Verdict
from speakerd.engine.units import BLOCKS_PER_S
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import decode
from speakerd_client.events import VERSION, Event, EventType

SLICE_S = 2  # of a backlog, decoded at a time


class Session:
    """Belongs to the event loop. Scoring touches only `stream`, and only between `hand_over` and the tick's end."""

    def __init__(self, opening: Opening, stream: Stream, enrolling: bool) -> None:
        self.id, self.source, self.format, self.claim = opening.stream, opening.source, opening.format, opening.claim
        self.stream = stream
        self.enrolling = enrolling  # it is recorded, and neither judged nor published
        self.recording = bytearray() if enrolling else None
        self.inbox = bytearray()
        self.wanted = self.format.bytes_per_s // BLOCKS_PER_S  # bytes that complete the next block
        self.ending: str | None = None  # why, once no more audio will be taken
        self.outdated = False  # the verdict must be made again, speech or not
        self.restarting = False
        self.problem: str | None = None
        self.problem_is_new = False
        self._packets = opening.packets
        self.alerts: list[str] = []
        self.waiters: list[asyncio.Future[Event]] = []
        self._sent: Counter[EventType] = Counter()
        stream.verdict = Verdict(stream.claim)
        self.state = self.event("start")

    def hand_over(self) -> int:
        """Give the engine's stream what it needs next, and return the bytes that this took from the inbox."""
        stream, size, taken = self.stream, self.format.sample_bytes, 0
        if stream.claim != self.claim:
            stream.claim, stream.verdict = self.claim, Verdict(self.claim)
        if not stream.feed.ready:
            taken = min(len(self.inbox) - len(self.inbox) % size, SLICE_S * self.format.bytes_per_s)
            if taken:
                stream.feed.push(decode(self.inbox[:taken], self.format.encoding))
                del self.inbox[:taken]
        if self.ending and len(self.inbox) < size:
            stream.feed.close()
        return taken

    def caught_up(self) -> bool:
        """After a tick: whether nothing is left to do until more arrives."""
        feed = self.stream.feed
        missing = math.ceil((1 / BLOCKS_PER_S - feed.waiting_s) * self.format.rate - 1e-6)
        self.wanted = max(missing, 1) * self.format.sample_bytes
        unfinished = self.outdated or self.restarting or (self.ending and not feed.closed)
        return not (feed.ready or unfinished or len(self.inbox) >= self.wanted)

    def event(self, kind: EventType, alert: dict[str, Any] | None = None) -> Event:
        """The next event of this type, which is counted as sent."""
        stream, seq = self.stream, self._sent[kind]
        self._sent[kind] += 1
        if alert and alert["kind"] not in self.alerts:
            self.alerts = [*self.alerts, alert["kind"]]
        self.state = Event(
            v=VERSION,
            type=kind,
            stream=self.id,
            seq=seq,
            time=time.time(),
            source=self.source,
            claimed=stream.claim is not None,
            audio_s=stream.audio_s,
            speech_s=round(stream.speech_s, 4),
            alerts=self.alerts,
            alert=alert,
            problem=self.problem if stream.verdict.llr is None else None,
            reason=self.ending if kind == "end" else None,
            packets=self._packets and dict(self._packets),
            **vars(stream.verdict),
        )
        return self.state

    def latest(self) -> Event:
        """The last event, with the clock brought up to date."""
        return replace(self.state, audio_s=self.stream.audio_s)
