"""Asterisk's AudioSocket: over TCP, messages of a type byte, a big-endian 16-bit length and a payload."""

import asyncio
import uuid

import structlog

from speakerd.errors import InputError
from speakerd.ingest.addresses import Allowed
from speakerd.ingest.gathering import Gathering
from speakerd.ingest.legs import Leg, Opening, OpenLeg
from speakerd.ingest.pcm import Format

log = structlog.get_logger()
HANG_UP, UUID, ERROR = 0x00, 0x01, 0xFF
RATES = dict(enumerate((8_000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000), start=0x10))
HEADER_BYTES = 3
FIRST_MESSAGE_S = 10


class AudioSocketParser:
    """`rate` replaces the one on the wire, for Asterisk versions that label every rate as 8 kHz."""

    def __init__(self, open_leg: OpenLeg, rate: int | None = None) -> None:
        self._open_leg, self._forced_rate = open_leg, rate
        self.partial = b""  # never longer than one message
        self.stream: str | None = None
        self._leg: Leg | None = None
        self._kind: int | None = None
        self.finished = False

    def feed(self, data: bytes) -> None:
        data, start = self.partial + data, 0
        while not self.finished and len(data) - start >= HEADER_BYTES:
            header = data[start : start + HEADER_BYTES]
            if self.stream is None and header != bytes([UUID, 0, 16]):
                raise InputError("an AudioSocket connection must begin with the call's UUID")
            size, payloads = HEADER_BYTES + int.from_bytes(header[1:]), []
            while start + size <= len(data) and data.startswith(header, start):
                payloads.append(data[start + HEADER_BYTES : (start := start + size)])
            if not payloads:
                break
            self._messages(header[0], payloads)
        self.partial = b"" if self.finished else data[start:]

    def _messages(self, kind: int, payloads: list[bytes]) -> None:
        """They are all of one size."""
        if kind in RATES:
            if len(payloads[0]) % 2:
                raise InputError("an AudioSocket message holds an odd number of bytes; it must be 16-bit PCM")
            self._leg_for(kind).write(b"".join(payloads))
        elif self.stream is None:
            self.stream = str(uuid.UUID(bytes=payloads[0]))
        elif kind in (HANG_UP, ERROR):
            self.close("closed")

    def _leg_for(self, kind: int) -> Leg:
        if kind != self._kind or not self._leg:
            assert self.stream
            self._kind, form = kind, Format(self._forced_rate or RATES[kind], "s16")
            if self._leg:
                self._leg.restart(form)
            else:
                self._leg = self._open_leg(Opening("audiosocket", self.stream, form))
        return self._leg

    def awaited(self) -> int:
        return max(1, self._leg.awaited() - len(self.partial)) if self._leg else 1

    def close(self, reason: str) -> None:
        if self._leg and not self.finished:
            self._leg.close(reason)
        self.finished = True


class AudioSocketConnection(asyncio.Protocol):
    """A refused or broken call is read and thrown away: closing the socket would hang up on the caller."""

    def __init__(self, parser: AudioSocketParser, allowed: Allowed) -> None:
        self._parser, self._allowed = parser, allowed
        self._discarding = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, peer = transport, transport.get_extra_info("peername")
        self._gathering = Gathering(transport, self._parser.awaited)
        self._timer = asyncio.get_running_loop().call_later(FIRST_MESSAGE_S, self._close_if_nameless)
        if not peer or not self._allowed.admits(peer[0]):
            self._discarding = True
            transport.close()

    def _close_if_nameless(self) -> None:
        if self._parser.stream is None:
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._gathering.heard()
        try:
            self._parser.feed(data)
        except InputError as error:
            log.warning("a call was refused", source="audiosocket", stream=self._parser.stream, cause=str(error))
            self._discarding = True
            self._parser.close("error")
            self._close_if_nameless()
        else:
            if self._parser.finished:
                self._transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._parser.close("closed")
