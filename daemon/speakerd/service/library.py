"""The enrolled speakers: the store, and the voices that the current bundle makes of it."""

import asyncio
import io
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np
import structlog

from speakerd.engine.engine import LEAST_ENROLMENT_S, Engine
from speakerd.engine.evidence import Evidence
from speakerd.engine.judge import Judge
from speakerd.engine.stream import Alert
from speakerd.engine.units import HANDSETS, Audio, Floats
from speakerd.engine.voice import Roster, Voice
from speakerd.errors import InputError
from speakerd.ingest.pcm import decode
from speakerd.service.requests import Mode
from speakerd.service.settings import LONGEST_ENROLMENT_S, MOST_RECORDINGS
from speakerd.store.database import Built, Recording, Speaker, Store

log = structlog.get_logger()
T = TypeVar("T")
RECENT_VOICES = 64  # kept in memory beyond those that streams are using


class Library:
    """Changes happen one at a time on a thread of their own, so that scoring does not wait for them."""

    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine, self._bundle = store, engine, engine.bundle.hash
        self._thread = ThreadPoolExecutor(1, "library")
        self._recent: deque[Voice] = deque(maxlen=RECENT_VOICES)
        self._loaded: WeakValueDictionary[str, Voice] = WeakValueDictionary()
        self._load()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._store.close()

    def _load(self) -> None:
        self._version = self._store.outside_changes()
        vectors = self._store.vectors(self._bundle)
        self._vectors: dict[str, Floats] = {name: np.frombuffer(each, np.float32) for name, each in vectors.items()}
        self.unbuilt = set(self._store.unbuilt(self._bundle))
        self._loaded = WeakValueDictionary()
        self._list()

    def _changed(self, name: str, built: Built | None) -> None:
        if built:
            self._vectors[name] = np.frombuffer(built.vector, np.float32)
        else:
            self._vectors.pop(name, None)
        self.unbuilt.discard(name)
        # A new mapping, so that a voice that scoring is loading at this moment goes into the old one.
        self._loaded = WeakValueDictionary({key: voice for key, voice in self._loaded.copy().items() if key != name})
        self._list()

    def _list(self) -> None:
        self.count = len(self._vectors) + len(self.unbuilt)
        self.roster = Roster(self._vectors, self._voice, self._store.watchlists())

    def _voice(self, name: str) -> Voice | None:
        loaded = self._loaded
        if (voice := loaded.get(name)) is None and (arrays := self._store.voice(name, self._bundle)):
            with np.load(io.BytesIO(arrays)) as archive:
                voice = loaded[name] = Voice.unflatten(archive)
            self._recent.append(voice)
        return voice

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def refresh(self) -> None:
        """Take in what other processes have written."""
        if await asyncio.to_thread(self._store.outside_changes) != self._version:
            await self._run(self._load)

    async def speakers(self) -> list[Speaker]:
        return await asyncio.to_thread(self._store.speakers)

    async def speaker(self, name: str) -> Speaker:
        if found := await asyncio.to_thread(self._store.speaker, name):
            return found
        raise InputError(f"nobody is enrolled as {name!r}")

    async def recordings(self, name: str) -> list[Recording]:
        await self.speaker(name)
        return await asyncio.to_thread(self._store.recordings, name)

    async def require(self, name: str) -> None:
        """Make sure that streams can be compared with this speaker."""
        if name not in self._vectors:
            speaker = await self.speaker(name)
            await self._run(lambda: self._rebuild(speaker))

    async def rebuild_all(self) -> None:
        """Bring every speaker that another bundle built up to this one. Their recordings are not touched."""
        for name in sorted(self.unbuilt, key=lambda name: name not in self.roster.watchlists):
            try:
                await self.require(name)
            except InputError as error:
                log.warning("a speaker could not be rebuilt", speaker=name, cause=str(error))

    def _rebuild(self, speaker: Speaker) -> None:
        if speaker.name not in self._vectors:
            built = self._build(self._hear(self._store.recordings(speaker.name)), least_s=0)
            self._store.save_voice(speaker, built)
            self._changed(speaker.name, built)

    def _hear(self, recordings: Sequence[Recording]) -> list[Evidence]:
        return self._engine.hear(Audio(decode(pcm, "s16"), rate) for rate, pcm in recordings)

    def _build(self, recordings: Sequence[Evidence], least_s: float) -> Built:
        voice = self._engine.enrol(recordings, least_s)
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **voice.flatten())
        handset = HANDSETS[int(voice.handsets.argmax())]
        return Built(self._bundle, voice.vector.tobytes(), archive.getvalue(), voice.speech_s, handset)

    async def check_mode(self, name: str, mode: Mode) -> None:
        await asyncio.to_thread(self._existing, name, mode)

    def _existing(self, name: str, mode: Mode) -> Speaker | None:
        if (speaker := self._store.speaker(name)) and mode == "new":
            raise InputError(f"{name!r} is already enrolled; ask to add to them or to replace them")
        return speaker

    async def enrol(
        self, name: str, recordings: Sequence[Recording], mode: Mode, judge: Judge
    ) -> tuple[Speaker, list[Alert]]:
        """Return the speaker, and an alert for each voice on a watchlist that the new recordings match."""
        await self.refresh()
        for listed in self.unbuilt & self.roster.watchlists.keys():
            await self.require(listed)
        return await self._run(lambda: self._enrol(name, recordings, mode, judge))

    def _enrol(
        self, name: str, recordings: Sequence[Recording], mode: Mode, judge: Judge
    ) -> tuple[Speaker, list[Alert]]:
        before = self._existing(name, mode)
        kept = self._store.recordings(name) if mode == "add" else []
        recordings = list(dict.fromkeys([*kept, *recordings]))  # the same audio twice is no more evidence
        if len(recordings) > MOST_RECORDINGS or sum(each.seconds for each in recordings) > LONGEST_ENROLMENT_S:
            raise InputError(f"an enrolment holds at most {LONGEST_ENROLMENT_S} s in {MOST_RECORDINGS} recordings")
        heard = self._hear(recordings)
        if kept and not any(each.speech_s for each in heard[len(kept) :]):
            raise InputError(f"no new speech was found to add to {name!r}")
        built = self._build(heard, LEAST_ENROLMENT_S)
        speaker = self._store.save(name, recordings, built, before)
        self._changed(name, built)
        return speaker, judge.screen([each for each in heard[len(kept) :] if each.speech_s], self.roster, name)

    async def set_listed(self, watchlist: str, name: str, listed: bool) -> None:
        if not listed and watchlist not in (await self.speaker(name)).watchlists:
            raise InputError(f"{name!r} is not on the watchlist {watchlist!r}")
        await self.refresh()
        await self.require(name)
        await self._run(lambda: self._store.set_listed(watchlist, name, listed))
        await self._run(self._list)

    async def delete(self, name: str) -> None:
        await self.speaker(name)
        await self._run(lambda: self._delete(name))

    def _delete(self, name: str) -> None:
        self._store.delete(name)
        self._changed(name, None)
