"""One stream as the daemon holds it: the audio that waits, and the events that it has sent."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import replace

from speakerd.engine.stream import Stream, Verdict
from speakerd.engine.units import BLOCKS_PER_S, Floats
from speakerd.ingest.pcm import SAMPLE_BYTES, decode
from speakerd.service.requests import Open
from speakerd_client.events import VERSION, Event, EventType

SLICE_S = 2  # of a backlog, decoded at a time


class Session:
    """Belongs to the event loop. Scoring touches only `stream`, and only between `hand_over` and the tick's end."""

    def __init__(self, name: str, source: str, options: Open, stream: Stream) -> None:
        self.id, self.source, self.options, self.stream = name, source, options, stream
        self.claim = stream.claim
        self.inbox = bytearray()
        self.recording = bytearray()  # all audio, if the stream is for an enrolment
        self.heard_at = time.monotonic()
        self.ending: str | None = None  # why, once no more audio will be taken
        self.outdated = False  # the verdict must be made again, speech or not
        self.waiters: list[asyncio.Future[Event]] = []
        self._sample_bytes = SAMPLE_BYTES[options.encoding]
        self.bytes_per_s = options.rate * self._sample_bytes
        self.wanted = self.bytes_per_s // BLOCKS_PER_S  # bytes that complete the next block
        self._sent: Counter[EventType] = Counter()
        stream.verdict = Verdict(stream.claim)
        self.state = self.event("start")

    def hand_over(self) -> int:
        """Give the engine's stream what it needs next, and return the bytes that this took from the inbox."""
        stream, taken = self.stream, 0
        if stream.claim != self.claim:
            stream.claim, stream.verdict = self.claim, Verdict(self.claim)
        if not stream.feed.ready:
            taken = min(len(self.inbox) - len(self.inbox) % self._sample_bytes, SLICE_S * self.bytes_per_s)
            if taken:
                stream.feed.push(decode(self.inbox[:taken], self.options.encoding))
                del self.inbox[:taken]
        if self.ending and len(self.inbox) < self._sample_bytes:
            stream.feed.close()
        return taken

    def caught_up(self) -> bool:
        """After a tick: whether nothing is left to do until more arrives."""
        feed = self.stream.feed
        missing = math.ceil((1 / BLOCKS_PER_S - feed.waiting_s) * self.options.rate - 1e-6)
        self.wanted = max(missing, 1) * self._sample_bytes
        return not (feed.ready or self.outdated or len(self.inbox) >= self.wanted or (self.ending and not feed.closed))

    def event(self, kind: EventType) -> Event:
        """The next event of this type, which is counted as sent."""
        stream, verdict, seq = self.stream, self.stream.verdict, self._sent[kind]
        self._sent[kind] += 1
        self.state = Event(
            v=VERSION,
            type=kind,
            stream=self.id,
            seq=seq,
            time=time.time(),
            source=self.source,
            claimed=stream.claim is not None,
            audio_s=stream.feed.audio_s,
            speech_s=round(stream.speech_s, 4),
            reason=self.ending if kind == "end" else None,
            **vars(verdict),
        )
        return self.state

    def latest(self) -> Event:
        """The last event, with the clock brought up to date."""
        return replace(self.state, audio_s=self.stream.feed.audio_s)

    def recorded(self) -> Floats:
        whole = len(self.recording) - len(self.recording) % self._sample_bytes
        return decode(self.recording[:whole], self.options.encoding)
