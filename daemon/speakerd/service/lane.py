"""The streams of one worker, and the queue of those that have something to score."""

import asyncio
import itertools
import math
import statistics
import time
from collections import deque

from speakerd.engine.units import BLOCKS_PER_S
from speakerd.service.session import Session
from speakerd.service.worker import Worker

LARGEST_BATCH = 128
GATHER_S_PER_STREAM, LONGEST_GATHER_S = 0.0002, 0.03  # waiting buys larger batches, at the price of latency
LONGEST_WAIT_S, STANDING_S = 0.12, 0.5  # a queue that stays longer than the first for the second is an overload
LOOKS = 6
KEPT_SHARE = 0.85  # of the capacity, so that the rest can catch up


class Lane:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.sessions: set[Session] = set()
        self.due: dict[Session, float] = {}  # in order of arrival, with its time
        self.ended: list[int] = []  # of which the worker is yet to be told
        self.wake, self.ticking = asyncio.Event(), asyncio.Lock()
        self.hurried = False  # a stream has a backlog, so the next tick does not wait for others
        self.behind = False  # most live calls are, which the queue does not show when they all fit in a batch
        self._served = 0
        self._looks: deque[tuple[float, int]] = deque(maxlen=LOOKS)  # under overload: the time, and blocks served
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
        self._served += len(taken)
        waited_s = now - next(iter(taken.values()), now)
        self._short_at = math.inf if waited_s < LONGEST_WAIT_S else min(self._short_at, now)
        return taken

    @property
    def overloaded(self) -> bool:
        return self.behind or (bool(self.due) and self.ticked_at - self._short_at > STANDING_S)

    def _capacity(self, now: float) -> float | None:
        """The live calls that the worker could serve, once an overload has lasted and shown it."""
        if not self.overloaded:
            self._looks.clear()
            return None
        self._looks.append((now, self._served))
        if len(self._looks) < LOOKS:
            return None
        rates = ((b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(self._looks))
        return statistics.median(rates) / BLOCKS_PER_S

    def kept(self, calls: int, now: float) -> int:
        """Asked now and then: how many may go on. After a stall all are behind, but a worker that gains loses none."""
        capacity = self._capacity(now)
        if capacity is None or not self.behind or capacity >= calls:
            return calls
        self._looks.clear()  # or a slow spell would go on ending calls
        return math.ceil(KEPT_SHARE * capacity)

    def remove(self, session: Session) -> None:
        self.sessions.remove(session)
        self.due.pop(session, None)
        self.ended.append(session.key)
