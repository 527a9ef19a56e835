"""Turns the packets from one address into one leg of unbroken audio."""

from collections.abc import Callable, Sequence

from speakerd.ingest.codecs import Codec, Decoder
from speakerd.ingest.legs import Leg
from speakerd.ingest.pcm import Format
from speakerd.ingest.rtp.order import MAX_MISORDER, Order, distance
from speakerd.ingest.rtp.packet import (
    COMFORT_NOISE,
    EVENT_BYTES,
    TIMESTAMP_MODULUS,
    Packet,
    Payloads,
    parse,
    sequels,
    unsupported,
)

CONCEALED_S = 0.06  # a gap this short is filled by repeating the last packet, a longer one with silence
JITTER_S = 0.25
LONGEST_GAP_S = 60
MOST_GATHERED = 25  # packets
_NO_AUDIO = Format(8_000, "s16")


class Sender:
    """`now` is in seconds, on any steady clock."""

    def __init__(self, open_leg: Callable[[Format], Leg], payloads: Payloads) -> None:
        self._open_leg, self._payloads = open_leg, payloads
        self.counts = {"received": 0, "lost": 0, "duplicates": 0}
        self.leg: Leg | None = None
        self._ssrc: int | None = None
        self._order: Order | None = None
        self._on_probation: list[Packet] = []
        self._playing: tuple[int, Codec] | None = None  # the SSRC and codec that `_decoder` is for
        self._decoder: Decoder | None = None
        self._expected: int | None = None  # the timestamp at which the audio so far ends
        self._last, self._played_at = b"", 0.0
        self._named: set[int] = set()
        self._steady: Packet | None = None  # the latest packet, if it was played at once and needed no decoding

    def take(self, datagrams: Sequence[bytes], now: float) -> bool:
        """As `push` for each, but the plain sequels of a packet are played in one piece. Return whether any was RTP."""
        done = self._follow(datagrams, now)
        found = bool(done)
        while done < len(datagrams):
            packet, done = parse(datagrams[done]), done + 1
            if packet:
                self.push(packet, now)
                done, found = done + self._follow(datagrams[done : done + MOST_GATHERED], now), True
        return found

    def _follow(self, datagrams: Sequence[bytes], now: float) -> int:
        if not (datagrams and (packet := self._steady) and self._order and self.leg) or self._expected is None:
            return 0
        ticks = (self._expected - packet.timestamp) % TIMESTAMP_MODULUS
        payloads, self._steady = sequels(packet, ticks, datagrams)
        if payloads:
            self._order.passed(len(payloads))
            self._last, self._played_at = payloads[-1], now
            self._expected = (self._steady.timestamp + ticks) % TIMESTAMP_MODULUS
            self.leg.write(b"".join(payloads))
        return len(payloads)

    def awaited(self) -> int:
        """How many packets like the last may gather at no cost in latency."""
        if not (self._steady and self.leg):
            return 1
        return min(-(-self.leg.awaited() // len(self._last)), MOST_GATHERED)

    def push(self, packet: Packet, now: float) -> None:
        self._steady = None
        if self._order and packet.ssrc == self._ssrc and self._order.fits(packet):
            if self._on_probation:
                self._on_probation.clear()
            for ready in self._order.push(packet):
                self._play(ready, now)
            if self._steady is not packet or not self._order.awaits(packet.sequence_number + 1):
                self._steady = None
        elif self._carries_sound(packet):
            self._try_new_source(packet, now)

    def _carries_sound(self, packet: Packet) -> bool:
        if packet.payload_type in self._payloads:
            return True
        return packet.payload_type not in COMFORT_NOISE and len(packet.payload) > EVENT_BYTES

    def _try_new_source(self, packet: Packet, now: float) -> None:
        """A new SSRC or a jump in sequence is believed once a second packet bears it out."""
        waiting = self._on_probation
        step = distance(packet.sequence_number, waiting[0].sequence_number) if waiting else 0
        if not waiting or packet.ssrc != waiting[0].ssrc or abs(step) > MAX_MISORDER:
            self._on_probation = [packet]
        elif step == 0:
            self.counts["duplicates"] += 1
        else:
            self.flush(now)
            first, second = (waiting[0], packet) if step > 0 else (packet, waiting[0])
            self._ssrc, self._order, self._expected = packet.ssrc, Order(first.sequence_number, self.counts), None
            self.push(first, now)
            self.push(second, now)

    def flush(self, now: float) -> None:
        """Stop waiting for missing packets."""
        for ready in self._order.release() if self._order else ():
            self._play(ready, now)
            self._steady = None

    def close(self, reason: str, now: float) -> None:
        self.flush(now)
        if self.leg:
            self.leg.close(reason)

    def _play(self, packet: Packet, now: float) -> None:
        codec = self._payloads.get(packet.payload_type)
        if codec is None:
            if self._carries_sound(packet):
                self._stop(packet.payload_type)
            return
        if self._playing != (packet.ssrc, codec):
            self._start(packet.ssrc, codec)
        assert self.leg
        assert self._decoder
        if not (pcm := self._decoder.decode(packet.payload)):
            return
        form = self._decoder.format
        if self._expected is not None and packet.timestamp != self._expected:
            self._fill(self.leg, form, (packet.timestamp - self._expected) % TIMESTAMP_MODULUS / codec.clock, now)
        self.leg.write(pcm)
        self._last, self._played_at, self._steady = pcm, now, packet if pcm is packet.payload else None
        self._expected = (packet.timestamp + len(pcm) * codec.clock // form.bytes_per_s) % TIMESTAMP_MODULUS

    def _start(self, ssrc: int, codec: Codec) -> None:
        decoder = codec.decoder()
        if self.leg:
            self.leg.restart(decoder.format)
        else:
            self.leg = self._open_leg(decoder.format)
        self._playing, self._decoder, self._expected = (ssrc, codec), decoder, None

    def _stop(self, payload_type: int) -> None:
        """Whoever speaks in a codec that cannot be heard must not inherit a verdict."""
        if not self.leg:
            self.leg = self._open_leg(_NO_AUDIO)
        elif self._playing:
            self.leg.restart(_NO_AUDIO)
        self._playing = None
        if payload_type not in self._named:
            self._named.add(payload_type)
            self.leg.report(unsupported(payload_type))

    def _fill(self, leg: Leg, form: Format, gap_s: float, now: float) -> None:
        """A timestamp that goes back, or runs far ahead of the clock, is a reset and not a gap."""
        if gap_s <= CONCEALED_S:
            size = round(gap_s * form.rate) * form.sample_bytes
            leg.write((self._last * (size // len(self._last) + 1))[:size])
        elif gap_s <= min(now - self._played_at + JITTER_S, LONGEST_GAP_S):
            leg.write(form.silence(round(gap_s * form.rate)))
