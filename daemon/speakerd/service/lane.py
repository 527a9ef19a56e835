"""The streams of one worker, and the queue of those that have something to score."""

import asyncio
import itertools
import math
import time

from speakerd.service.session import Session
from speakerd.service.worker import Worker

LARGEST_BATCH = 64
GATHER_S_PER_STREAM, LONGEST_GATHER_S = 0.0002, 0.03  # waiting buys larger batches, at the price of latency
LONGEST_WAIT_S, STANDING_S = 0.12, 0.5  # a queue that stays longer than the first for the second is an overload


class Lane:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.sessions: set[Session] = set()
        self.due: dict[Session, float] = {}  # in order of arrival, with its time
        self.ended: list[int] = []  # of which the worker is yet to be told
        self.wake, self.ticking = asyncio.Event(), asyncio.Lock()
        self.hurried = False  # a stream has a backlog, so the next tick does not wait for others
        self.wait_s = 0.0  # of the oldest in the last batch
        self.ticked_at, self._short_at = time.monotonic(), math.inf

    def gather_s(self) -> float:
        return min(GATHER_S_PER_STREAM * len(self.sessions), LONGEST_GATHER_S)

    def schedule(self, session: Session) -> None:
        if session not in self.due:
            self.due[session] = time.monotonic()
            self.wake.set()

    def batch(self) -> dict[Session, float]:
        now, taken = time.monotonic(), dict(itertools.islice(self.due.items(), LARGEST_BATCH))
        for session in taken:
            del self.due[session]
        self.wait_s = now - next(iter(taken.values()), now)
        self._short_at = math.inf if self.wait_s < LONGEST_WAIT_S else min(self._short_at, now)
        return taken

    @property
    def overloaded(self) -> bool:
        return bool(self.due) and self.ticked_at - self._short_at > STANDING_S

    def remove(self, session: Session) -> None:
        self.sessions.remove(session)
        self.due.pop(session, None)
        self.ended.append(session.key)
