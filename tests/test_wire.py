"""The wire parsers, without sockets."""

import base64
import json
import struct
import uuid
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from twilio.request_validator import RequestValidator

from speakerd.errors import InputError
from speakerd.ingest.audiosocket import RATES, AudioSocketParser
from speakerd.ingest.capture import read_capture, read_flows
from speakerd.ingest.pcm import Format
from speakerd.ingest.rtp.order import MAX_MISORDER, MOST_HELD
from speakerd.ingest.rtp.packet import Packet, parse, payload_types
from speakerd.ingest.rtp.sender import Sender
from speakerd.ingest.websocket.asterisk import Asterisk
from speakerd.ingest.websocket.freeswitch import FreeSwitch
from speakerd.ingest.websocket.twilio import Twilio, signed
from support import audiosocket_message, rtp

many = settings(max_examples=150)
ULAW = Format(8_000, "ulaw")
CALL_ID = audiosocket_message(1, uuid.UUID(int=7).bytes)


class Tap:
    """A leg that notes everything that is done to it."""

    def __init__(self):
        self.audio, self.notes = b"", []

    def open(self, opening):
        self.notes.append(opening)
        return self

    def write(self, pcm):
        self.audio += pcm

    def awaited(self):
        return 2_000

    def restart(self, form):
        self.notes.append(("restart", form))

    def report(self, problem):
        self.notes.append(problem)

    def close(self, reason):
        self.notes.append(("close", reason))


def receive(datagrams, payloads=(), step_s=0.02):
    tap = Tap()
    sender = Sender(tap.open, payload_types(payloads))
    for n, datagram in enumerate(datagrams):
        if isinstance(datagram, list):
            sender.take(datagram, n * step_s)
        elif packet := parse(datagram):
            sender.push(packet, n * step_s)
    sender.close("idle", len(datagrams) * step_s)
    tap.notes[-1] = (tap.notes[-1][1], sender.counts)
    return tap


def numbered(numbers, first_sequence=0, first_timestamp=0, ssrc=1):
    """Packets of 160 samples, each filled with its own number."""
    return [rtp(bytes([n % 256]) * 160, first_sequence + n, first_timestamp + 160 * n, ssrc=ssrc) for n in numbers]


def test_rtp_headers_with_csrcs_an_extension_and_padding():
    header = struct.pack("!BBHLL", 0xB2, 0x88, 1, 2, 3) + bytes(8) + b"\xbe\xde\x00\x01" + bytes(4)
    assert parse(header + b"voice\x00\x00\x03") == Packet(8, 1, 2, 3, b"voice")
    assert [parse(header[:size]) for size in (0, 11, 19, 27)] == [None] * 4
    assert parse(b"\x80\xc8" + bytes(26)) is None  # an RTCP sender report
    assert parse(b"\x00\x01" + bytes(18)) is None  # STUN


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 65_520]), st.sampled_from([0, 2**32 - 1_000]))
def test_reordering_duplicates_and_wrap_around_change_nothing(seed, first_sequence, first_timestamp):
    rng = np.random.default_rng(seed)
    numbers = np.r_[np.arange(2, 60), rng.integers(2, 60, 10)]
    arrivals = [0, 1, *numbers[np.argsort(numbers + rng.uniform(0, 4, len(numbers)))].tolist()]
    tap = receive(numbered(arrivals, first_sequence, first_timestamp))
    assert tap.audio[::160] == bytes(range(60))
    assert tap.notes == [ULAW, ("idle", {"received": 60, "lost": 0, "duplicates": 10})]


def test_a_short_loss_is_concealed_a_long_one_is_silence_and_a_late_packet_is_not_lost():
    tap = receive(numbered([0, 1, 3, *range(10, 30), 2]))
    assert tap.audio[::160] == bytes([0, 1, 1, 3, *[0xFF] * 6, *range(10, 30)])
    assert tap.notes[-1] == ("idle", {"received": 24, "lost": 6, "duplicates": 0})


def test_a_sequence_reset_keeps_the_evidence_and_a_new_ssrc_clears_it():
    stray, first = numbered([77], ssrc=9), numbered(range(5))
    tap = receive([*first, *stray, *numbered(range(5, 10), 40_000, 10**9), *numbered(range(10, 15), ssrc=2)])
    assert tap.audio[::160] == bytes(range(15))
    assert tap.notes == [ULAW, ("restart", ULAW), ("idle", {"received": 15, "lost": 0, "duplicates": 0})]


def test_telephone_events_and_comfort_noise_are_gaps_not_audio():
    between = [rtp(b"\x05\x0a\x00\xa0", 2, 320, 101), rtp(b"\x40", 3, 480, 13)]
    tap = receive([*numbered([0, 1]), *between, rtp(b"\x09" * 160, 4, 8_320)], step_s=0.5)
    assert tap.audio == bytes(160) + b"\x01" * 160 + b"\xff" * 8_000 + b"\x09" * 160
    assert tap.notes == [ULAW, ("idle", {"received": 5, "lost": 0, "duplicates": 0})]


@pytest.mark.parametrize(("payload_type", "named"), [(18, "(G.729) is not supported"), (96, "--rtp-payload 96=")])
def test_an_unsupported_codec_is_named_once_and_never_decoded(payload_type, named):
    tap = receive([rtp(bytes(20), n, 160 * n, payload_type) for n in range(50)])
    assert tap.audio == b""
    assert [named in note for note in tap.notes if isinstance(note, str)] == [True]


def test_a_change_to_an_unsupported_codec_clears_the_evidence():
    tap = receive([*numbered(range(5)), *(rtp(bytes(20), n, 160 * n, 18) for n in range(5, 10))])
    assert tap.notes[1][0] == "restart"
    assert "G.729" in tap.notes[2]


@pytest.mark.parametrize(
    ("name", "counts"),
    {
        "dups-a": (383, 0, 1),
        "lost-a": (244, 321, 0),
        "lost-o": (246, 0, 0),
        "weird-a": (3864, 0, 0),
        "weird-o": (1273, 2106, 0),
    }.items(),
)
def test_real_captures_give_their_known_counts(captures, name, counts):
    (flow,) = read_flows(captures / f"{name}.pcap", payload_types())
    assert tuple(flow.sender.counts.values()) == counts
    with pytest.raises(InputError, match=r"G\.729"):
        read_capture(captures / f"{name}.pcap", None, payload_types())


packets = st.builds(
    rtp,
    st.binary(max_size=200),
    st.integers(0, 40) | st.integers(0, 65_535),
    st.integers(0, 5_000) | st.integers(0, 2**32 - 1),
    st.sampled_from([0, 8, 9, 10, 13, 18, 101, 107, 118]),
    st.integers(1, 2),
)


@many
@given(
    st.sampled_from([0, 65_525]),
    st.sampled_from([0, 2**32 - 1_600]),
    st.lists(
        st.tuples(st.integers(0, 29), st.integers(0, 29) | st.sampled_from([0, 8, 13, 101]).map(str) | packets),
        max_size=6,
    ),
    st.integers(1, 36),
)
def test_packets_that_gathered_give_what_they_do_one_by_one(first_sequence, first_timestamp, mishaps, size):
    datagrams = numbered(range(30), first_sequence, first_timestamp)
    for place, mishap in mishaps:
        if isinstance(mishap, int):
            datagrams[place] = datagrams[mishap]
        elif isinstance(mishap, str):
            datagrams[place] = bytes([0x80, int(mishap)]) + datagrams[place][2:]
        else:
            datagrams.insert(place, mishap)
    groups = [datagrams[first : first + size] for first in range(0, len(datagrams), size)]
    together, singly = receive(groups, step_s=0), receive(datagrams, step_s=0)
    assert (together.audio, together.notes) == (singly.audio, singly.notes)


def test_packets_that_play_nothing_are_not_gathered():
    sender = Sender(Tap().open, payload_types())
    sender.take([rtp(b"", n, 0) for n in range(3)], 0)
    assert sender.awaited() == 1


@many
@given(st.lists(packets | st.binary(max_size=40) | st.binary(max_size=40).map(b"\xbf\x00".__add__), max_size=60))
def test_no_datagrams_crash_rtp_or_make_it_hoard(datagrams):
    tap = Tap()
    sender = Sender(tap.open, payload_types())
    for packet in filter(None, map(parse, datagrams)):
        sender.push(packet, 0)
        if order := sender._order:
            assert len(order._held) <= MOST_HELD
            assert len(order._given_up) <= MAX_MISORDER
    assert len(tap.audio) <= len(datagrams) * 0.4 * 96_000


def read_audiosocket(parts):
    tap = Tap()
    parser = AudioSocketParser(tap.open)
    try:
        for part in parts:
            parser.feed(part)
            assert len(parser.partial) < 3 + 2**16
    except InputError as error:
        tap.notes.append(str(error))
    return tap.audio, tap.notes


messages = st.builds(
    audiosocket_message, st.sampled_from([0, 1, 3, 0x10, 0x10, 0x12, 0x40, 0xFF]), st.binary(max_size=30)
)


@many
@given(st.booleans(), st.lists(messages | st.binary(max_size=8)), st.lists(st.integers(0, 300)))
def test_no_bytes_and_no_way_of_splitting_them_upset_audiosocket(named, parts, cuts):
    data, cuts = CALL_ID * named + b"".join(parts), sorted(cuts)
    assert read_audiosocket(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)) == read_audiosocket(
        [data]
    )


def test_audiosocket_messages_that_gathered_keep_their_order_and_a_last_part():
    payloads = [bytes([n]) * size for n, size in enumerate([320, 320, 320, 160, 320, 320])]
    data = CALL_ID + b"".join(struct.pack("!BH", 0x10, len(each)) + each for each in payloads)
    assert read_audiosocket([data[:-7]])[0] == b"".join(payloads[:-1])
    assert read_audiosocket([data[:-7], data[-7:]])[0] == b"".join(payloads)


@pytest.mark.parametrize(("kind", "rate"), RATES.items())
def test_audiosocket_takes_every_rate_and_passes_over_digits(kind, rate):
    parts = [
        CALL_ID,
        audiosocket_message(kind, b"ab"),
        audiosocket_message(3, b"5"),
        bytes(3),
        audiosocket_message(kind, b"cd"),
    ]
    audio, (opening, closing) = read_audiosocket(parts)
    assert (audio, opening.stream, opening.format, closing) == (
        b"ab",
        str(uuid.UUID(int=7)),
        (rate, "s16"),
        ("close", "closed"),
    )


values = st.recursive(
    st.none()
    | st.integers()
    | st.text(max_size=8)
    | st.sampled_from(["start", "media", "MEDIA_START", "opus", "inbound"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["event", "start", "media", "payload", "callSid", "tracks", "format", "rate", "channels", "claim"]
            ),
            inner,
        )
    ),
    max_leaves=6,
)
starts = st.sampled_from(
    ['{"event":"start","start":{"callSid":"c"}}', "MEDIA_START format:opus", '{"rate":8000,"channels":2}']
)


@many
@given(
    st.sampled_from([Twilio, FreeSwitch, Asterisk]),
    st.lists(starts | values.map(json.dumps) | st.text() | st.binary() | st.just('{"a":' * 5_000), max_size=8),
)
def test_no_messages_crash_a_websocket_dialect_or_leave_a_leg_open(kind, sent):
    tap = Tap()
    dialect = kind(tap.open, {})
    for message in sent:
        with suppress(InputError):
            dialect.text(message) if isinstance(message, str) else dialect.binary(message)
    dialect.close("closed")
    assert 2 * tap.notes.count(("close", "closed")) == len(tap.notes)


def test_twilio_audio_before_its_start_or_on_another_track_is_passed_over():
    def media(track):
        return json.dumps(
            {"event": "media", "media": {"track": track, "payload": base64.b64encode(track.encode()).decode()}}
        )

    tap = Tap()
    dialect = Twilio(tap.open, {})
    for message in (media("inbound"), '{"event":"start","start":{"callSid":"c"}}', media("outbound"), media("inbound")):
        dialect.text(message)
    assert tap.audio == b"inbound"


@pytest.mark.parametrize(
    "dialled", ["wss://example.com/twilio", "wss://example.com:443/twilio", "wss://example.com/twilio/"]
)
def test_signatures_agree_with_twilios_own_library(dialled):
    signature = RequestValidator("secret").compute_signature(dialled, {})
    assert signed(signature, "wss://example.com/twilio", "secret")
    assert not signed(signature, "wss://example.com/twilio", "other")
    assert not signed(signature, "wss://example.org/twilio", "secret")
    assert not signed("é", "wss://example.com/twilio", "secret")
