"""The sending end of each way into the daemon. Each call is made ready to send beforehand."""

import base64
import secrets
import socket
import struct
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speakerd.engine.units import NARROW_RATE, Floats
from speakerd.ingest.addresses import Address
from speakerd.ingest.audiosocket import RATES, UUID
from speakerd.ingest.pcm import decode, encode_s16
from speakerd.service.current import SWITCH_TOKEN_FILE
from speakerd_client import Client

PACKET_S = 0.02
PACKET_SAMPLES = round(PACKET_S * NARROW_RATE)


class Call(NamedTuple):
    stream: str
    send: Callable[[int, bytes], object]  # the packet's number and its payload
    hang_up: Callable[[], object]


def payloads(speech: Floats, route: str) -> list[bytes]:
    """RTP carries mu-law, as a switch would send; the others 16-bit PCM."""
    if route == "rtp":
        levels = decode(bytes(range(256)), "ulaw")
        order = np.argsort(levels)
        pcm = order[np.searchsorted((levels[order][1:] + levels[order][:-1]) / 2, speech)].astype(np.uint8).tobytes()
    else:
        pcm = encode_s16(speech)
    size = PACKET_SAMPLES * len(pcm) // len(speech)
    return [pcm[start : start + size] for start in range(0, len(pcm) - size + 1, size)]


def _connected(address: str, kind: socket.SocketKind) -> socket.socket:
    sender = socket.socket(socket.AF_INET, kind)
    if kind == socket.SOCK_STREAM:
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sender.connect(Address.parse(address))
    return sender


def _zeromq(client: Client) -> Call:
    stream = client.open(NARROW_RATE)
    return Call(stream.id, lambda _number, payload: stream.send(payload), stream.close)


def _rtp(address: str) -> Call:
    sender = _connected(address, socket.SOCK_DGRAM)
    header = partial(struct.Struct("!BBHLL").pack, 0x80, 0)

    def send(number: int, payload: bytes) -> int:
        return sender.send(header(number & 0xFFFF, number * PACKET_SAMPLES, 1) + payload)

    return Call(f"rtp-{Address(*sender.getsockname())}", send, sender.close)


def _audiosocket(address: str) -> Call:
    sender, name = _connected(address, socket.SOCK_STREAM), uuid.uuid4()
    sender.sendall(struct.pack("!BH", UUID, len(name.bytes)) + name.bytes)
    header = struct.pack("!BH", min(RATES), 2 * PACKET_SAMPLES)
    return Call(str(name), lambda _number, payload: sender.sendall(header + payload), sender.close)


def _websocket(address: str, token: str) -> Call:
    """FreeSWITCH's dialect. A WebSocket library would cost the sender more than the daemon spends."""
    sender, name = _connected(address, socket.SOCK_STREAM), uuid.uuid4().hex
    request = (
        f"GET /freeswitch?rate={NARROW_RATE}&stream={name}&token={token} HTTP/1.1\r\nHost: {address}\r\n"
        "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {base64.b64encode(secrets.token_bytes(16)).decode()}\r\n\r\n"
    )
    sender.sendall(request.encode())
    sender.recv(4096)
    header = struct.pack("!BBH4x", 0x82, 0xFE, 2 * PACKET_SAMPLES)  # binary, with a mask of zeros
    return Call(name, lambda _number, payload: sender.sendall(header + payload), sender.close)


def dial(route: str, client: Client, data_dir: Path) -> Callable[[str | None], Call]:
    """Return what opens a call with a claim."""
    status, token = client.status(), (data_dir / SWITCH_TOKEN_FILE).read_text().strip()
    one: Callable[[], Call] = {
        "zeromq": partial(_zeromq, client),
        "rtp": partial(_rtp, status["rtp"]),
        "audiosocket": partial(_audiosocket, status["audiosocket"]),
        "websocket": partial(_websocket, status["http"], token),
    }[route]

    def connect(claim: str | None) -> Call:
        call = one()
        if claim:
            client.claim(call.stream, claim)
        return call

    return connect
