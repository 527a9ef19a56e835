"""One RTP packet, and what its payload type means."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from speakerd.errors import InputError
from speakerd.ingest.codecs import Codec

_HEADER = struct.Struct("!BBHLL")
_PLAIN = 0x80  # version 2, with no padding, extension or CSRC
HEADER_BYTES = _HEADER.size
SEQUENCE_MODULUS, TIMESTAMP_MODULUS = 1 << 16, 1 << 32
_RTCP_TYPES = range(192, 224)  # RFC 5761
COMFORT_NOISE = (13, 19)
FIRST_DYNAMIC = 96
EVENT_BYTES = 4  # RFC 4733

Payloads = dict[int, Codec]
_STATIC = ("0=PCMU", "8=PCMA", "9=G722", "10=L16/44100/2", "11=L16/44100")
_ASTERISK = ("107=opus", "118=L16/16000")
_UNSUPPORTED = {3: "GSM", 4: "G.723", 5: "DVI4", 6: "DVI4", 7: "LPC", 12: "QCELP", 14: "MPA", 15: "G.728", 18: "G.729"}


class Packet(NamedTuple):
    payload_type: int
    sequence_number: int
    timestamp: int
    ssrc: int
    payload: bytes


def parse(datagram: bytes) -> Packet | None:
    """None for RTCP, STUN and anything malformed."""
    if len(datagram) < HEADER_BYTES:
        return None
    flags, marker_and_type, sequence_number, timestamp, ssrc = _HEADER.unpack_from(datagram)
    if flags >> 6 != 2 or marker_and_type in _RTCP_TYPES:
        return None
    start, end = HEADER_BYTES, len(datagram)
    if flags != _PLAIN:
        start += 4 * (flags & 0x0F)
        if flags & 0x10:
            start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
        if flags & 0x20:
            end -= datagram[-1]
        if start > end:
            return None
    return Packet(marker_and_type & 0x7F, sequence_number, timestamp, ssrc, datagram[start:end])


def sequels(packet: Packet, ticks: int, datagrams: Iterable[bytes]) -> tuple[list[bytes], Packet]:
    """The payloads of the first datagrams, while each is like `packet` but one number and `ticks` further on.

    With them comes the latest packet so far.
    """
    payload_type, number, timestamp, ssrc, payload = packet
    size, payloads = HEADER_BYTES + len(payload), []
    for datagram in datagrams:
        next_number, next_timestamp = (number + 1) % SEQUENCE_MODULUS, (timestamp + ticks) % TIMESTAMP_MODULUS
        header = _HEADER.pack(_PLAIN, payload_type, next_number, next_timestamp, ssrc)
        if len(datagram) != size or not datagram.startswith(header):
            break
        number, timestamp = next_number, next_timestamp
        payloads.append(payload := datagram[HEADER_BYTES:])
    return payloads, Packet(payload_type, number, timestamp, ssrc, payload)


def payload_types(mappings: Iterable[str] = ()) -> Payloads:
    """The static types and Asterisk's usual ones, then mappings such as `96=opus`."""
    known = {}
    for mapping in (*_STATIC, *_ASTERISK, *mappings):
        number, _, codec = mapping.partition("=")
        if not number.isdecimal() or int(number) > 127:
            raise InputError(f"{mapping!r} is not a payload type and its codec, such as 96=opus or 97=L16/16000")
        known[int(number)] = Codec.parse(codec)
    return known


def unsupported(payload_type: int) -> str:
    if payload_type >= FIRST_DYNAMIC:
        return f"RTP payload type {payload_type} is unknown; name its codec, as in --rtp-payload {payload_type}=opus"
    name = _UNSUPPORTED.get(payload_type, "its codec")
    return f"RTP payload type {payload_type} ({name}) is not supported; send G.711, G.722, Opus or L16"
