"""All live streams. Sources only append to them; each tick scores what they have gathered, in one batch."""

import asyncio
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import structlog

from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge
from speakerd.engine.stream import Stream, Verdict
from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.service.library import Library
from speakerd.service.publisher import Publisher
from speakerd.service.requests import check_stream_id
from speakerd.service.session import Session
from speakerd.service.settings import LONGEST_ENROLMENT_S, STREAM_BACKLOG_BYTES, TOTAL_BACKLOG_BYTES, Settings
from speakerd_client.events import Event, EventType

log = structlog.get_logger()
LARGEST_BATCH = 64
GATHER_S_PER_STREAM, LONGEST_GATHER_S = 0.0003, 0.02  # waiting buys larger batches, at the price of latency


class Hub:
    def __init__(self, settings: Settings, engine: Engine, library: Library, publisher: Publisher) -> None:
        self._max_streams, self._engine = settings.max_streams, engine
        self._library, self._publisher = library, publisher
        self.judge = Judge(engine, settings.false_accept)
        self.sessions: dict[str, Session] = {}
        self._due: dict[Session, None] = {}  # in order of arrival
        self._wake = asyncio.Event()
        self._backlog = 0

    def gather_s(self) -> float:
        return min(GATHER_S_PER_STREAM * len(self.sessions), LONGEST_GATHER_S)

    def find(self, name: str) -> Session:
        if name not in self.sessions:
            raise InputError(f"there is no live stream {name[:200]!r}")
        return self.sessions[name]

    def open(self, opening: Opening, enrolling: bool = False, forget_after_s: float | None = None) -> Session:
        check_stream_id(opening.stream)
        if opening.stream in self.sessions:
            raise InputError(f"the stream {opening.stream!r} is already open")
        if len(self.sessions) >= self._max_streams:
            raise InputError(f"the daemon is at its limit of {self._max_streams} streams")
        stream = self._engine.open(opening.format.rate, opening.claim)
        stream.forget_after_s = forget_after_s
        session = self.sessions[opening.stream] = Session(opening, stream, enrolling)
        if not enrolling:
            self._publisher.publish(session.state)
        return session

    def write(self, session: Session, pcm: bytes) -> None:
        if session.ending:
            return
        session.inbox += pcm
        self._backlog += len(pcm)
        if session.recording is not None:
            if len(session.recording) <= LONGEST_ENROLMENT_S * session.format.bytes_per_s:
                session.recording += pcm
            elif session.enrolling:
                self.close(session, "too long")
        if (waiting := len(session.inbox)) >= session.wanted:
            flooding = self._backlog > TOTAL_BACKLOG_BYTES and waiting > TOTAL_BACKLOG_BYTES / len(self.sessions)
            if flooding or waiting > STREAM_BACKLOG_BYTES:
                self.close(session, "overrun")
            self._schedule(session)

    def restart(self, session: Session, form: Format) -> None:
        """Forget all that the stream has heard, and take what follows in this format."""
        self._discard_inbox(session)
        session.format, session.restarting, session.recording = form, True, None
        self._schedule(session)

    def close(self, session: Session, reason: str = "closed") -> None:
        """What has arrived is still scored, unless the stream is being cut short."""
        if reason not in ("closed", "idle"):
            self._discard_inbox(session)
            session.ending = reason
        session.ending = session.ending or reason
        self._schedule(session)

    def _discard_inbox(self, session: Session) -> None:
        self._backlog -= len(session.inbox)
        session.inbox.clear()

    def rejudge(self, session: Session) -> None:
        session.outdated = True
        self._schedule(session)

    def speaker_changed(self, name: str) -> None:
        for session in self.sessions.values():
            if session.state.speaker == name:
                self.rejudge(session)

    async def settled(self, session: Session) -> Event:
        """Wait until all of a stream's audio has been scored, or until it has ended."""
        if session.state.type == "end":
            return session.state
        session.waiters.append(asyncio.get_running_loop().create_future())
        self._schedule(session)
        return await session.waiters[-1]

    def _schedule(self, session: Session) -> None:
        if session.state.type != "end":
            self._due[session] = None
            self._wake.set()

    async def serve(self) -> None:
        with ThreadPoolExecutor(1, "scoring") as thread:
            while True:
                await self._wake.wait()
                if len(self._due) < len(self.sessions):
                    await asyncio.sleep(self.gather_s())
                while await self._tick(thread):
                    pass
                if not self._due:
                    self._wake.clear()

    async def _tick(self, thread: ThreadPoolExecutor) -> bool:
        """Return whether the next tick should follow at once."""
        batch = list(itertools.islice(self._due, LARGEST_BATCH))
        outdated = [session.stream for session in batch if session.outdated]
        for session in batch:
            del self._due[session]
            if session.restarting:
                self._engine.restart(session.stream, session.format.rate)
            session.outdated = session.restarting = False
            self._backlog -= session.hand_over()
        behind = bool(self._due)
        try:
            judged = await asyncio.get_running_loop().run_in_executor(thread, self._score, batch, outdated)
        except Exception:
            log.exception("scoring failed", streams=[session.id for session in batch])
            for session in batch:
                self.close(session, "error")
                self._end(session)
            return behind
        for session in batch:
            self._report(session, session.stream in judged)
            if not session.caught_up():
                self._schedule(session)
                behind = True
            elif session.ending:
                self._end(session)
            elif session.waiters:
                self._release(session, session.latest())
        return behind

    def _score(self, batch: Sequence[Session], outdated: Sequence[Stream]) -> set[Stream]:
        ready = [session.stream for session in batch if session.stream.feed.ready]
        speaking = self._engine.listen(ready) if ready else []
        changed = {*speaking, *(stream for stream in outdated if stream.hearing.heard.speech_s)}
        if judged := [each.stream for each in batch if each.stream in changed and not each.enrolling]:
            self.judge.judge(judged, self._library.roster)
        return changed

    def _report(self, session: Session, judged: bool) -> None:
        before, stream, verdict = session.state, session.stream, session.stream.verdict
        if judged or verdict.speaker != before.speaker or verdict.llr != before.llr:
            self._publish(session, "score")
        if verdict.decision != before.decision or (verdict.decision == "accept" and verdict.speaker != before.speaker):
            self._publish(session, "decision")
        while stream.alerts:
            self._publish(session, "alert", vars(stream.alerts.pop(0)))
        if session.problem_is_new and not session.restarting:
            session.problem_is_new = False
            self._publish(session, "alert", {"kind": "problem"})

    def _publish(self, session: Session, kind: EventType, alert: dict[str, Any] | None = None) -> None:
        event = session.event(kind, alert)
        if not session.enrolling:
            self._publisher.publish(event)

    def _end(self, session: Session) -> None:
        if session.ending in ("error", "overrun"):  # audio went unheard
            session.stream.verdict = Verdict(session.stream.claim)
            self._report(session, judged=False)
        self._publish(session, "end")
        self._discard_inbox(session)
        self._due.pop(session, None)
        del self.sessions[session.id]
        self._release(session, session.state)
        log.info("stream ended", stream=session.id, reason=session.ending, decision=session.state.decision)

    @staticmethod
    def _release(session: Session, event: Event) -> None:
        for waiter in session.waiters:
            if not waiter.done():
                waiter.set_result(event)
        session.waiters.clear()

    async def drain(self) -> None:
        """End every stream, each with its `end` event."""
        while self.sessions:
            for session in list(self.sessions.values()):
                self.close(session, "shutdown")
            await asyncio.sleep(0.01)
