"""All live streams. Sources only append to them; each tick scores what they have gathered, in one batch."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

import structlog

from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.service.current import Current
from speakerd.service.desk import Setup, Tick
from speakerd.service.lane import Lane
from speakerd.service.library import Library
from speakerd.service.reporter import Reporter
from speakerd.service.requests import check_stream_id
from speakerd.service.session import Session
from speakerd.service.settings import LONGEST_ENROLMENT_S, STREAM_BACKLOG_BYTES, TOTAL_BACKLOG_BYTES
from speakerd.service.worker import Worker
from speakerd_client.events import Event

log = structlog.get_logger()
FURTHEST_BEHIND_S = 1.0  # when live calls wait longer under overload, the newest are ended
PULSE_S = 0.5
MANY_STREAMS = 10


class Hub:
    def __init__(self, current: Current, library: Library, reporter: Reporter) -> None:
        self._current, self._library, self._reporter = current, library, reporter
        self.sessions: dict[str, Session] = {}
        self.lanes: list[Lane] = []
        self.stopping = False
        self._backlog = self._hiring = 0
        self._thread = ThreadPoolExecutor(1, "scoring") if current.settings.workers == 1 else None
        library.on_change, library.busy = self.speaker_changed, lambda: len(self.sessions) >= MANY_STREAMS

    async def hire(self, setup: Setup, count: int) -> list[Worker]:
        """Start workers, and wait until they are warm."""
        workers = [Worker(self._thread) for _ in range(count)]
        self._hiring += 1
        opened = await asyncio.gather(*(worker.open(setup) for worker in workers), return_exceptions=True)
        self._hiring -= 1
        if failure := next(filter(None, opened), None):
            await asyncio.gather(*(w.close() for w, failed in zip(workers, opened, strict=True) if not failed))
            raise failure
        return workers

    async def employ(self, setup: Setup, workers: Sequence[Worker]) -> None:
        """Any live streams go on with these workers, and with no evidence."""
        self._setup, self.lanes = setup, self.lanes or [Lane(worker) for worker in workers]
        for lane, worker in zip(self.lanes, workers, strict=True):
            async with lane.ticking:
                before, lane.worker = lane.worker, worker
                for session in lane.sessions:
                    session.starting = True
                    lane.schedule(session)
            if before is not worker:
                await before.close()

    async def dismiss(self) -> None:
        await asyncio.gather(*(lane.worker.close() for lane in self.lanes))
        if self._thread:
            self._thread.shutdown()

    def gather_s(self) -> float:
        return self.lanes[0].gather_s()

    def stalled_s(self) -> float:
        """Since the slowest worker last finished a tick. An idle one is given an empty tick every PULSE_S."""
        return time.monotonic() - min(lane.ticked_at for lane in self.lanes)

    def refusal(self) -> str | None:
        """Why no new stream would be taken now."""
        if self.stopping:
            return "the daemon is stopping"
        if len(self.sessions) >= (most := self._current.settings.max_streams):
            return f"the daemon is at its limit of {most} streams"
        if not self._current.settings.private and all(lane.overloaded for lane in self.lanes):
            return f"the daemon is at its capacity, with {len(self.sessions)} streams"
        return None

    def find(self, name: str) -> Session:
        if name not in self.sessions:
            raise InputError(f"there is no live stream {name[:200]!r}")
        return self.sessions[name]

    def open(self, opening: Opening, enrolling: bool = False, forget_after_s: float | None = None) -> Session:
        check_stream_id(opening.stream)
        if opening.stream in self.sessions:
            raise InputError(f"the stream {opening.stream!r} is already open")
        session = Session(opening, enrolling, forget_after_s)
        if cause := self.refusal():
            session.ending, session.problem = "refused", cause
            self._reporter.ended(session)
            raise InputError(cause)
        session.lane = min(
            range(len(self.lanes)), key=lambda n: (self.lanes[n].overloaded, len(self.lanes[n].sessions))
        )
        self.sessions[opening.stream] = session
        self.lanes[session.lane].sessions.add(session)
        self._reporter.started(session)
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
        session.format, session.starting, session.recording = form, True, None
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
            if name in (session.state.speaker, session.claim):
                self.rejudge(session)

    async def settled(self, session: Session) -> Event:
        """Wait until all of a stream's audio has been scored, or until it has ended."""
        if session.state.type == "end":
            return session.state
        session.waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._schedule(session)
        return await waiter

    def _schedule(self, session: Session) -> None:
        if session.state.type != "end":
            self.lanes[session.lane].schedule(session)

    async def serve(self) -> None:
        await asyncio.gather(self._pulse(), *map(self._serve_lane, self.lanes))

    async def _pulse(self) -> None:
        while True:
            await asyncio.sleep(PULSE_S)
            for lane in self.lanes:
                lane.wake.set()
                if not self._current.settings.private:  # a command would rather wait, as it must while kernels compile
                    self._shed(lane)

    def _shed(self, lane: Lane) -> None:
        """Calls that came in a burst were all taken before their load could show."""
        now, waiting = time.monotonic(), [each for each in lane.sessions if each.backlog_s]
        live = [each for each in waiting if each.is_live(now) and not each.ending]
        lane.behind = 2 * sum(each.backlog_s > FURTHEST_BEHIND_S for each in live) > len(live)
        if self._hiring:  # a warm-up takes its share of the cores, but not for long
            return
        for session in sorted(waiting, key=lambda each: each.key)[lane.kept(len(waiting), now) :]:
            session.problem = "the daemon is past its capacity, and ended its newest calls"
            self._cut(session, "overload")

    async def _serve_lane(self, lane: Lane) -> None:
        while True:
            await lane.wake.wait()
            if 0 < len(lane.due) < len(lane.sessions) and not lane.hurried:
                await asyncio.sleep(lane.gather_s() - (time.monotonic() - next(iter(lane.due.values()))))
            lane.wake.clear()
            lane.hurried = False
            async with lane.ticking:
                try:
                    await self._tick(lane)
                except BrokenExecutor:
                    await self._replace_worker(lane)
            if lane.due:
                lane.wake.set()

    async def _replace_worker(self, lane: Lane) -> None:
        log.error("a worker died, and is being replaced", pid=lane.worker.pid, streams=len(lane.sessions))
        self._reporter.metrics.worker_deaths.inc()
        for session in list(lane.sessions):
            session.problem = "its worker died"
            self._cut(session, "error")
        await lane.worker.close()
        (lane.worker,) = await self.hire(self._setup, 1)

    async def _tick(self, lane: Lane) -> None:
        batch, ended, lane.ended = lane.batch(), lane.ended, []
        orders = [session.order() for session in batch]
        self._backlog -= sum(len(order.pcm) for order in orders)
        outcome = await lane.worker.tick(Tick(orders, ended, self._library.judge.rules, self._library.version))
        lane.ticked_at = time.monotonic()
        self._reporter.metrics.ticked(outcome.stages_s, [lane.ticked_at - since for since in batch.values()])
        for session in batch:
            if session.state.type == "end":
                continue
            if not (report := outcome.reports.get(session.key)):
                self._cut(session, "error")
                continue
            session.take(report)
            self._reporter.scored(session)
            if not session.caught_up():
                lane.schedule(session)
                lane.hurried = True
            elif session.ending:
                self._end(session)
            else:
                lane.due.pop(session, None)
                if session.waiters:
                    _release(session, session.latest())

    def _cut(self, session: Session, reason: str) -> None:
        session.ending = reason
        self._end(session)

    def _end(self, session: Session) -> None:
        if session.ending in ("error", "overrun", "overload"):
            session.withdraw()
            self._reporter.scored(session)
        self._reporter.ended(session)
        self._discard_inbox(session)
        self.lanes[session.lane].remove(session)
        del self.sessions[session.id]
        _release(session, session.state)

    async def drain(self) -> None:
        """End every stream, each with its `end` event."""
        self.stopping = True
        for session in list(self.sessions.values()):
            self.close(session, "shutdown")
        await asyncio.gather(*map(self.settled, list(self.sessions.values())))


def _release(session: Session, event: Event) -> None:
    for waiter in session.waiters:
        if not waiter.done():
            waiter.set_result(event)
    session.waiters.clear()
