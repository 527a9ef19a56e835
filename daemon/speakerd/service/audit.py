"""Writes decisions and alerts to the audit trail, a second's worth at a time. The store adds its own changes."""

import asyncio
import time
from collections import deque

import structlog

from speakerd.errors import InputError
from speakerd.service.current import Current
from speakerd.service.settings import DAY_S
from speakerd.store.database import Store
from speakerd.store.records import Entry
from speakerd_client.events import Event

log = structlog.get_logger()
WRITE_EVERY_S, TRIM_EVERY_S = 1.0, 60.0
MOST_WAITING = 100_000  # while the store cannot be written


class Audit:
    def __init__(self, current: Current, store: Store) -> None:
        self._current, self._store = current, store
        self._waiting: deque[Entry] = deque(maxlen=MOST_WAITING)
        self._writing = asyncio.Lock()

    def note(self, entry: Entry) -> None:
        self._waiting.append(entry)

    def published(self, event: Event) -> None:
        if event.type in ("decision", "alert") or (event.type == "end" and event.llr is not None):
            facts = {key: getattr(event, key) for key in ("stream", "source", "claimed", "decision", "llr", "speech_s")}
            extra = {"alert": event.alert} if event.alert else {"reason": event.reason} if event.reason else {}
            self.note(Entry(event.time, event.type, event.speaker, facts | extra))

    async def write(self) -> None:
        async with self._writing:
            entries = list(self._waiting)
            self._waiting.clear()
            try:
                if entries:
                    await asyncio.to_thread(self._store.note, entries)
            except InputError as error:
                log.error("the audit trail cannot be written", cause=str(error), waiting=len(entries))
                self._waiting = deque([*entries, *self._waiting], MOST_WAITING)

    async def serve(self) -> None:
        trimmed_at = -TRIM_EVERY_S
        while True:
            await asyncio.sleep(WRITE_EVERY_S)
            await self.write()
            if (days := self._current.settings.audit_days) and time.monotonic() - trimmed_at > TRIM_EVERY_S:
                trimmed_at = time.monotonic()
                try:
                    await asyncio.to_thread(self._store.trim_audit, time.time() - days * DAY_S)
                except InputError as error:
                    log.error("the audit trail cannot be trimmed", cause=str(error))
