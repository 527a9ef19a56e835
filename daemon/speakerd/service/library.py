"""The enrolled speakers: the store, and the voices that the current engine makes of it."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from speakerd.engine.evidence import Evidence
from speakerd.engine.judge import Judge
from speakerd.engine.one_voice import second_voice
from speakerd.engine.stream import Alert
from speakerd.engine.units import HANDSETS, LEAST_ENROLMENT_S, Audio
from speakerd.errors import InputError
from speakerd.ingest.pcm import decode
from speakerd.service.requests import Mode
from speakerd.service.settings import LONGEST_ENROLMENT_S, MOST_RECORDINGS
from speakerd.service.voices import StoredRoster
from speakerd.store.database import Store
from speakerd.store.records import Built, Recording, Speaker

log = structlog.get_logger()
EXPIRE_EVERY_S = 1.0
NICENESS = 10


class Enrolment(NamedTuple):
    name: str
    recordings: Sequence[Recording]
    mode: Mode
    expires: float | None
    checked: bool  # for being of one voice, and long enough
    by: str


def _give_way() -> None:
    """A thread cannot take its priority back, so the library has one of each kind."""
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        with suppress(OSError):
            os.nice(NICENESS)


class Library:
    """Changes happen one at a time, off the event loop. While many calls are live, they get the CPU that is left."""

    def __init__(self, store: Store, judge: Judge) -> None:
        self.store, self.judge, self.version = store, judge, store.version()
        self.on_change: Callable[[str], None] = lambda _name: None
        self.busy: Callable[[], bool] = lambda: False
        self._prompt, self._polite = ThreadPoolExecutor(1, "library"), ThreadPoolExecutor(1, "library", _give_way)
        self._changing = threading.Lock()
        self._watched: tuple[str, StoredRoster] | None = None
        self._counted = (-1, ""), (0, 0)

    def close(self) -> None:
        for thread in (self._prompt, self._polite):
            thread.shutdown(cancel_futures=True)

    async def _change[T](self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._changing:
                return work()

        result = await asyncio.get_running_loop().run_in_executor(self._polite if self.busy() else self._prompt, alone)
        await self.refresh()
        return result

    async def refresh(self) -> None:
        """Take in what has been written, here or by another process."""
        changes = await asyncio.to_thread(self.store.changed_since, self.version)
        self.version = max(self.version, *changes.values(), 0)
        for name in changes:
            self.on_change(name)

    async def count(self) -> tuple[int, int]:
        """The speakers in all, and those that this engine has built."""
        await self.refresh()
        if self._counted[0] != (state := (self.version, self.judge.engine.key)):
            self._counted = state, await asyncio.to_thread(self.store.count, state[1])
        return self._counted[1]

    async def speaker(self, name: str) -> Speaker:
        if found := await asyncio.to_thread(self.store.speaker, name):
            return found
        raise InputError(f"nobody is enrolled as {name!r}")

    async def outdated(self, name: str) -> Speaker | None:
        """The speaker, if this engine has yet to build them."""
        built = await asyncio.to_thread(self.store.vector, name, self.judge.engine.key)
        return None if built else await self.speaker(name)

    async def require(self, name: str) -> None:
        """Make sure that streams can be compared with this speaker."""
        if speaker := await self.outdated(name):
            await self._change(lambda: self._rebuild(speaker))

    async def rebuild(self, names: Iterable[str]) -> None:
        """Their recordings are not touched."""
        for name in names:
            try:
                await self.require(name)
            except InputError as error:
                log.warning("a speaker could not be rebuilt", speaker=name, cause=str(error))

    async def unbuilt(self, listed_only: bool = False) -> list[str]:
        """The speakers that another engine built, with the watchlists first."""
        (everyone, built), names = await self.count(), list[str]()
        for only in ((True,) if listed_only else (True, False)) if built < everyone else ():
            names += await asyncio.to_thread(self.store.unbuilt, self.judge.engine.key, only)
        return list(dict.fromkeys(names))

    def _rebuild(self, speaker: Speaker) -> None:
        if not self.store.vector(speaker.name, (judge := self.judge).engine.key):
            self.store.save_voice(speaker, _build(judge, _hear(judge, self.store.recordings(speaker.name)), 0))

    async def check_mode(self, name: str, mode: Mode) -> None:
        await asyncio.to_thread(self._existing, name, mode)

    def _existing(self, name: str, mode: Mode) -> Speaker | None:
        if (speaker := self.store.speaker(name)) and mode == "new":
            raise InputError(f"{name!r} is already enrolled; ask to add to them or to replace them")
        return speaker

    async def enrol(self, enrolment: Enrolment) -> tuple[Speaker, list[Alert]]:
        """Return the speaker, and an alert for each voice on a watchlist that the new recordings match."""
        await self.rebuild(await self.unbuilt(listed_only=True))
        return await self._change(lambda: self._enrol(self.judge, *enrolment))

    def _enrol(
        self,
        judge: Judge,
        name: str,
        new: Sequence[Recording],
        mode: Mode,
        expires: float | None,
        checked: bool,
        by: str,
    ) -> tuple[Speaker, list[Alert]]:
        before = self._existing(name, mode)
        kept = self.store.recordings(name) if mode == "add" else []
        recordings = list(dict.fromkeys([*kept, *new]))  # the same audio twice is no more evidence
        check_size(recordings)
        heard = _hear(judge, recordings)
        if kept and not any(each.speech_s for each in heard[len(kept) :]):
            raise InputError(f"no new speech was found to add to {name!r}")
        if checked and (cause := second_voice(judge.engine, heard, len(kept))):
            raise InputError(f"{cause}, so nobody was enrolled; if it is all one person, enrol with --force")
        built = _build(judge, heard, LEAST_ENROLMENT_S * checked)
        expires = before.expires if before and kept and expires is None else expires
        speaker = self.store.save(name, recordings, built, before, expires, by)
        if not self._watched or self._watched[0] != judge.engine.key:
            self._watched = judge.engine.key, StoredRoster(self.store, judge.engine.key)
        self._watched[1].catch_up(self.store.version())
        return speaker, judge.screen([each for each in heard[len(kept) :] if each.speech_s], self._watched[1], name)

    async def set_listed(self, watchlist: str, name: str, listed: bool, by: str) -> None:
        if not listed and watchlist not in (await self.speaker(name)).watchlists:
            raise InputError(f"{name!r} is not on the watchlist {watchlist!r}")
        await self.require(name)
        await self._change(lambda: self.store.set_listed(watchlist, name, listed, by))

    async def delete(self, name: str, by: str) -> None:
        await self.speaker(name)
        await self._change(lambda: self.store.delete(name, by))
        log.info("speaker deleted", speaker=name, by=by)

    def _expire(self, name: str) -> None:
        if (speaker := self.store.speaker(name)) and speaker.expires and speaker.expires <= time.time():
            self.store.delete(name, "expiry")
            log.info("speaker deleted", speaker=name, by="expiry")

    async def expire(self) -> None:
        try:
            for name in await asyncio.to_thread(self.store.expired):
                await self._change(partial(self._expire, name))
        except InputError as error:
            log.error("expired speakers cannot be deleted", cause=str(error))

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(EXPIRE_EVERY_S)
            await self.expire()


def check_size(recordings: Sequence[Recording]) -> None:
    if len(recordings) > MOST_RECORDINGS or sum(each.seconds for each in recordings) > LONGEST_ENROLMENT_S:
        raise InputError(f"an enrolment holds at most {LONGEST_ENROLMENT_S} s in {MOST_RECORDINGS} recordings")


def _hear(judge: Judge, recordings: Sequence[Recording]) -> list[Evidence]:
    return judge.engine.hear(Audio(decode(pcm, "s16"), rate) for rate, pcm in recordings)


def _build(judge: Judge, recordings: Sequence[Evidence], least_s: float) -> Built:
    voice = judge.engine.enrol(recordings, least_s)
    handset = HANDSETS[int(voice.handsets.argmax())]
    return Built(judge.engine.key, voice.vector.tobytes(), voice.to_bytes(), voice.speech_s, handset)
