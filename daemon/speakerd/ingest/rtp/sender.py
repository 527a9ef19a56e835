"""Turns the packets from one address into one leg of unbroken audio."""

from collections.abc import Callable

from speakerd.ingest.codecs import Codec, Decoder
from speakerd.ingest.legs import Leg
from speakerd.ingest.pcm import Format
from speakerd.ingest.rtp.order import MAX_MISORDER, Order, distance
from speakerd.ingest.rtp.packet import COMFORT_NOISE, EVENT_BYTES, Packet, Payloads, unsupported

CONCEALED_S = 0.06  # a gap this short is filled by repeating the last packet, a longer one with silence
JITTER_S = 0.25
LONGEST_GAP_S = 60
_TIMESTAMP_MODULUS = 1 << 32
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

    def push(self, packet: Packet, now: float) -> None:
        if self._order and packet.ssrc == self._ssrc and self._order.fits(packet):
            if self._on_probation:
                self._on_probation.clear()
            for ready in self._order.push(packet):
                self._play(ready, now)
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
            self._fill(self.leg, form, (packet.timestamp - self._expected) % _TIMESTAMP_MODULUS / codec.clock, now)
        self.leg.write(pcm)
        self._last, self._played_at = pcm, now
        self._expected = (packet.timestamp + len(pcm) * codec.clock // form.bytes_per_s) % _TIMESTAMP_MODULUS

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
