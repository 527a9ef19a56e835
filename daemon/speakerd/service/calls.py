"""Joins the telephone listeners to the hub. Opening a call never waits, so a sender is never held up."""

import asyncio
import socket
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog

from speakerd.errors import InputError
from speakerd.ingest.addresses import Address, Allowed, listening_socket
from speakerd.ingest.audiosocket import AudioSocketConnection, AudioSocketParser
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.ingest.rtp.listener import RtpPort
from speakerd.ingest.rtp.packet import payload_types
from speakerd.service.claims import Claims
from speakerd.service.hub import Hub
from speakerd.service.requests import check_stream_id
from speakerd.service.session import Session
from speakerd.service.settings import CLAIM_AHEAD_S, Settings

log = structlog.get_logger()
BACKLOG = 1024


class HubLeg:
    def __init__(self, hub: Hub, session: Session) -> None:
        self._hub, self._session = hub, session

    def write(self, pcm: bytes) -> None:
        self._hub.write(self._session, pcm)

    def restart(self, form: Format) -> None:
        self._hub.restart(self._session, form)

    def report(self, problem: str) -> None:
        log.warning("a call cannot be scored", stream=self._session.id, cause=problem)
        self._session.problem, self._session.problem_is_new = problem, True
        self._hub.rejudge(self._session)

    def close(self, reason: str) -> None:
        self._hub.close(self._session, reason)


class Calls:
    def __init__(self, settings: Settings, hub: Hub, claims: Claims) -> None:
        self._settings, self._hub, self._claims = settings, hub, claims
        self._allowed = Allowed(settings.allow)
        self._tasks: set[asyncio.Task[None]] = set()
        self._allotted: set[str] = set()
        self._rtp: Address | None = None

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def open(self, opening: Opening) -> HubLeg:
        claim = self._claims.of(opening.stream, opening.claim)
        session = self._hub.open(opening._replace(claim=claim))
        leg = HubLeg(self._hub, session)

        async def prepare() -> None:
            try:
                await self._claims.prepare(claim)
            except InputError as error:
                leg.report(str(error))
            else:
                if session.state.speech_s and session.state.llr is None:  # speech came while the voice was rebuilt
                    self._hub.rejudge(session)

        self._spawn(prepare())
        return leg

    def _address(self, text: str, option: str) -> Address:
        address = Address.parse(text)
        if not address.loopback and not self._settings.allow:
            raise InputError(f"{option} has no authentication, so on {address} it needs --allow with its senders")
        return address

    async def listen(self, stack: AsyncExitStack) -> dict[str, str]:
        """Open the listeners that the settings ask for, and return their addresses."""
        settings, addresses = self._settings, {}
        stack.push_async_callback(self._stop)
        if settings.rtp:
            payloads = payload_types(settings.rtp_payloads)
            port = RtpPort(self._address(settings.rtp, "--rtp"), self._allowed, payloads, self.open)
            self._spawn(port.serve(settings.rtp_idle_s, lambda: self._hub.gather_s() / 2))
            self._rtp, addresses["rtp"] = port.address, str(port.address)
        if settings.audiosocket:
            listener = listening_socket(self._address(settings.audiosocket, "--audiosocket"), socket.SOCK_STREAM)
            server = await asyncio.get_running_loop().create_server(
                lambda: AudioSocketConnection(AudioSocketParser(self.open, settings.audiosocket_rate), self._allowed),
                sock=listener,
                backlog=BACKLOG,
            )
            stack.callback(server.close)
            addresses["audiosocket"] = str(Address(*listener.getsockname()[:2]))
        if settings.http:
            from speakerd.service.http import listen_http  # aiohttp is slow to import

            addresses["http"] = await listen_http(settings, self.open, stack)
        return addresses

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def allot(self, stream: str, claim: str | None, mappings: tuple[str, ...]) -> Address:
        """Open an RTP port for one call, on the host of the shared port."""
        check_stream_id(stream)
        payloads = payload_types((*self._settings.rtp_payloads, *mappings))
        if stream in self._allotted or stream in self._hub.sessions:
            raise InputError(f"the stream {stream!r} is already open")
        if len(self._allotted) >= self._settings.max_streams:
            raise InputError(f"the daemon is at its limit of {self._settings.max_streams} allotted ports")
        self._allotted.add(stream)
        try:
            if claim is not None:
                await self._claims.make(stream, claim)
            host = self._rtp.host if self._rtp else "127.0.0.1"
            port = RtpPort(Address(host, 0), self._allowed, payloads, self.open, stream)
        except InputError:
            self._allotted.discard(stream)
            raise

        async def serve() -> None:
            await port.serve(self._settings.idle_s, lambda: 0, first_s=CLAIM_AHEAD_S)
            self._allotted.discard(stream)

        self._spawn(serve())
        return port.address
