"""Brings speakers up to a new bundle in the background: those whom calls claim, the watchlists, and then everyone."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import structlog

from speakerd.errors import InputError
from speakerd.service.library import Library

log = structlog.get_logger()


class Rebuilder:
    """It gives the library one speaker at a time, so that a request never waits behind more."""

    def __init__(self, library: Library) -> None:
        self._library, self._wake = library, asyncio.Event()
        self._claimed: dict[str, None] = {}  # oldest first
        self._rest: list[str] = []  # the next is last
        self.start_over(())

    def want(self, name: str) -> None:
        self._claimed[name] = None
        self._wake.set()

    def start_over(self, claimed: Iterable[str]) -> None:
        self._claimed, self._outdated = dict.fromkeys(claimed), True
        self._wake.set()

    async def _step(self) -> None:
        if self._claimed:
            del self._claimed[name := next(iter(self._claimed))]
            with suppress(InputError):  # nobody may have that name; anyone else is tried again below
                await self._library.require(name)
        elif self._outdated:
            self._outdated = False
            self._rest = (await self._library.unbuilt())[::-1]
        elif self._rest:
            await self._library.rebuild([self._rest.pop()])
        else:
            self._wake.clear()

    async def serve(self) -> None:
        while await self._wake.wait():
            try:
                await self._step()
            except InputError as error:
                log.error("speakers cannot be rebuilt", cause=str(error))
