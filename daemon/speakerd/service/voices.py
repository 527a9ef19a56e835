"""The store's speakers as a roster. Nothing is read until it is needed, so their number costs a claim nothing."""

from collections import deque
from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from speakerd.engine.roster import Roster
from speakerd.engine.units import Floats
from speakerd.engine.voice import Voice
from speakerd.store.database import Store

RECENT_VOICES = 32  # kept in memory beyond those that streams are using


class StoredRoster(Roster):
    def __init__(self, store: Store, engine: str) -> None:
        self._store, self._engine, self._version = store, engine, store.version()
        self._recent: deque[Voice] = deque(maxlen=RECENT_VOICES)
        self._loaded: WeakValueDictionary[str, Voice] = WeakValueDictionary()
        super().__init__({}, store.watchlists())

    def voice(self, name: str) -> Voice | None:
        if (voice := self._loaded.get(name)) is None and (models := self._store.models(name, self._engine)):
            voice = self._loaded[name] = Voice.from_bytes(models)
            self._recent.append(voice)
        return voice

    def vectors(self, listed_only: bool) -> Iterable[tuple[str, Floats]]:
        return (
            (name, np.frombuffer(each, np.float32)) for name, each in self._store.vectors(self._engine, listed_only)
        )

    def catch_up(self, version: int) -> None:
        if version <= self._version:
            return
        changes = self._store.changed_since(self._version)
        for name in changes:
            self._loaded.pop(name, None)
            self.watchlists.pop(name, None)
            if (speaker := self._store.speaker(name)) and speaker.watchlists:
                self.watchlists[name] = speaker.watchlists
            vector = self._store.vector(name, self._engine)
            for index, belongs in (("everyone", True), ("watched", name in self.watchlists)):
                if (loaded := vars(self).get(index)) is not None:
                    loaded.put(name, np.frombuffer(vector, np.float32)) if vector and belongs else loaded.drop(name)
        self._version = max(version, *changes.values(), 0)
