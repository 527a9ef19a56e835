"""A UDP port that takes RTP."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from speakerd.errors import InputError
from speakerd.ingest.addresses import Address, listening_socket
from speakerd.ingest.legs import Leg, Opening, OpenLeg
from speakerd.ingest.pcm import Format
from speakerd.ingest.rtp.packet import Payloads, parse
from speakerd.ingest.rtp.sender import JITTER_S, Sender

log = structlog.get_logger()
MOST_SENDERS = 10_000
RECEIVE_BUFFER = 4 << 20
PAUSE_S = 0.1
_BURST = 2_000


class _Peer:
    """Its datagrams gather until they complete a block, as a dozen cost little more than one."""

    __slots__ = ("_awaited", "_origin", "_size", "arrived_at", "gathered", "heard_at", "sender")

    def __init__(self, origin: Address, sender: Sender, now: float) -> None:
        self.sender: Sender | None = sender  # none once refused, until it has gone quiet
        self._origin, self.gathered = origin, list[bytes]()
        self.arrived_at = self.heard_at = now  # the last datagram, and the last that proved to be RTP
        self._awaited = self._size = 0  # how many may gather, and of what size

    def gather(self, datagram: bytes, now: float) -> None:
        if now - self.arrived_at > PAUSE_S:
            self.pause()
        self.arrived_at = now
        self.gathered.append(datagram)
        if len(self.gathered) >= self._awaited or len(datagram) != self._size:
            self._deliver()

    def pause(self) -> None:
        """The sender needs the times on both sides of it, to tell silence from a jump in the timestamps."""
        if self.gathered:
            self._deliver()
        self._awaited = 0

    def _deliver(self) -> None:
        datagrams, self.gathered = self.gathered, []
        try:
            if self.sender.take(datagrams, self.arrived_at) if self.sender else any(map(parse, datagrams)):
                self.heard_at = self.arrived_at
        except InputError as error:
            log.warning("a call was refused", source="rtp", sender=str(self._origin), cause=str(error))
            self.sender, self.heard_at = None, self.arrived_at
        self._awaited, self._size = self.sender.awaited() if self.sender else 0, len(datagrams[-1])


class RtpPort:
    """Takes many calls, a stream for each sender; or, given `stream`, one call from the first sender."""

    def __init__(
        self,
        address: Address,
        admits: Callable[[str], bool],
        payloads: Callable[[], Payloads],
        open_leg: OpenLeg,
        stream: str | None = None,
    ) -> None:
        self._admits, self._payloads, self._open_leg, self._stream = admits, payloads, open_leg, stream
        self._socket = listening_socket(address, socket.SOCK_DGRAM)
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
        self.address = Address(*self._socket.getsockname()[:2])
        self._peers: dict[tuple[str, int], _Peer] = {}
        self._taken = False
        self._resume: asyncio.Handle | None = None

    async def serve(
        self, idle_s: Callable[[], float], rest_s: Callable[[], float], first_s: float | None = None
    ) -> None:
        """For a port of one call, return when that has ended, or has not begun within `first_s`."""
        loop, started = asyncio.get_running_loop(), time.monotonic()

        def read() -> None:
            if self._read() and (pause_s := rest_s()) > 0.002:  # wake once for many packets
                loop.remove_reader(self._socket)
                self._resume = loop.call_later(pause_s, loop.add_reader, self._socket, read)

        loop.add_reader(self._socket, read)
        try:
            while first_s is None or self._peers or (not self._taken and time.monotonic() - started < first_s):
                await asyncio.sleep(JITTER_S)
                self._sweep(idle_s())
        finally:
            if self._resume:
                self._resume.cancel()
            loop.remove_reader(self._socket)
            self._socket.close()

    def _read(self) -> bool:
        """Return whether nothing is left to read."""
        now, receive, peers = time.monotonic(), self._socket.recvfrom, self._peers
        for _ in range(_BURST):
            try:
                datagram, origin = receive(65_536)
            except OSError:
                return True
            if peer := peers.get(origin) or (parse(datagram) and self._admit(origin, now)):
                peer.gather(datagram, now)
        return False

    def _admit(self, origin: tuple[str, int], now: float) -> _Peer | None:
        if self._taken or len(self._peers) >= MOST_SENDERS or not self._admits(origin[0]):
            return None

        def open_leg(form: Format) -> Leg:
            if self._taken:
                raise InputError("the port was allotted to another sender's call")
            self._taken = self._stream is not None
            stream = self._stream or f"rtp-{Address(*origin[:2])}"
            return self._open_leg(Opening("rtp", stream, form, packets=sender.counts))

        sender = Sender(open_leg, self._payloads())
        peer = self._peers[origin] = _Peer(Address(*origin[:2]), sender, now)
        return peer

    def _sweep(self, idle_s: float) -> None:
        now = time.monotonic()
        for origin, peer in list(self._peers.items()):
            if now - peer.arrived_at > PAUSE_S:
                peer.pause()
            if peer.sender and now - peer.heard_at > JITTER_S:
                with suppress(InputError):
                    peer.sender.flush(now)
            if now - peer.heard_at > idle_s and not peer.gathered:
                del self._peers[origin]
                if peer.sender:
                    peer.sender.close("idle", now)
