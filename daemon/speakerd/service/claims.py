"""Who each stream claims to be: by request, on the wire, or by the daemon's default, in that order."""

import time
from contextlib import suppress

from speakerd.errors import InputError
from speakerd.service.current import Current
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.rebuilder import Rebuilder
from speakerd.service.requests import check_stream_id, clean_name
from speakerd.service.session import Session
from speakerd.service.settings import CLAIM_AHEAD_S, MOST_CLAIMS_AHEAD
from speakerd_client.events import Event


class Claims:
    def __init__(self, current: Current, hub: Hub, library: Library, rebuilder: Rebuilder) -> None:
        self._hub, self._library, self._current, self._rebuilder = hub, library, current, rebuilder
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
            await self._library.rebuild(await self._library.unbuilt())

    async def expect(self, claim: str | None) -> None:
        """The same, for a stream that is yet to speak. While others are live, it does not wait for a rebuild."""
        if claim is None or self._current.settings.private or not self._hub.sessions:
            await self.prepare(claim)
            return
        await self._library.refresh()
        if await self._library.outdated(claim):
            self._rebuilder.want(claim)

    async def catch_up(self, session: Session) -> None:
        """Before a stream's result is given: its speaker may still be waiting to be rebuilt."""
        if session.claim is not None and session.report.verdict.llr is None:
            with suppress(InputError):  # they have been deleted
                await self.prepare(session.claim)

    async def make(self, stream: str, name: str | None) -> Event | None:
        """Return the stream's new state, or nothing if the claim is kept for a stream that is yet to start."""
        check_stream_id(stream)
        spoken = stream in self._hub.sessions and self._hub.sessions[stream].report.speech_s
        await (self.prepare if spoken else self.expect)(claim := None if name is None else clean_name(name))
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
