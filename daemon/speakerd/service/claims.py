"""Who each stream claims to be: by request, on the wire, or by the daemon's default, in that order."""

import time

from speakerd.errors import InputError
from speakerd.service.current import Current
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.requests import check_stream_id, clean_name
from speakerd.service.settings import CLAIM_AHEAD_S, MOST_CLAIMS_AHEAD
from speakerd_client.events import Event


class Claims:
    def __init__(self, current: Current, hub: Hub, library: Library) -> None:
        self._hub, self._library, self._current = hub, library, current
        self._ahead: dict[str, tuple[str | None, float]] = {}  # oldest first, each with the time that it lapses

    def of(self, stream: str, own: str | None, identify: bool = False) -> str | None:
        """The claim of a stream that is about to open."""
        self._lapse()
        if stream in self._ahead:
            return self._ahead.pop(stream)[0]
        return clean_name(own) if own is not None else None if identify else self._current.claim

    async def prepare(self, claim: str | None) -> None:
        """Make sure that a stream can be scored against this claim, or against everyone."""
        await self._library.refresh()
        if claim is not None:
            await self._library.require(claim)
        elif self._current.settings.private:
            await self._library.rebuild_all()

    async def make(self, stream: str, name: str | None) -> Event | None:
        """Return the stream's new state, or nothing if the claim is kept for a stream that is yet to start."""
        check_stream_id(stream)
        await self.prepare(claim := None if name is None else clean_name(name))
        if session := self._hub.sessions.get(stream):
            session.claim = claim
            self._hub.rejudge(session)
            return await self._hub.settled(session)
        self._lapse()
        self._ahead.pop(stream, None)
        if len(self._ahead) >= MOST_CLAIMS_AHEAD:
            raise InputError(f"{MOST_CLAIMS_AHEAD} claims are already waiting for their streams")
        self._ahead[stream] = (claim, time.monotonic() + CLAIM_AHEAD_S)
        return None

    def _lapse(self) -> None:
        while self._ahead and self._ahead[oldest := next(iter(self._ahead))][1] < time.monotonic():
            del self._ahead[oldest]
