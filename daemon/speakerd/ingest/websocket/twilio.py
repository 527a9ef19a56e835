"""Twilio Media Streams: JSON text messages, with the audio in base64."""

import base64
import hmac
from collections.abc import Iterator
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.ingest.websocket.dialect import Dialect

Track = Literal["inbound", "outbound"]
FORMAT = Format(8_000, "ulaw")
SIGNATURE_HEADER = "X-Twilio-Signature"


class _MediaFormat(msgspec.Struct, rename="camel"):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sample_rate: Literal[8000] = 8000
    channels: Literal[1] = 1


class _Start(msgspec.Struct, rename="camel"):
    call_sid: str
    tracks: frozenset[Track] = frozenset(["inbound"])
    custom_parameters: dict[str, str] = {}
    media_format: _MediaFormat | None = None


class _Media(msgspec.Struct):
    payload: bytes
    track: Track = "inbound"


class _Message(msgspec.Struct):
    event: str
    start: _Start | None = None
    media: _Media | None = None


_decode = msgspec.json.Decoder(_Message).decode


class Twilio(Dialect):
    def text(self, message: str) -> None:
        try:
            parsed = _decode(message)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not a Twilio message: {str(error)[:200]}") from None
        if parsed.media and (leg := self._legs.get(parsed.media.track)):
            leg.write(parsed.media.payload)
        elif parsed.start and not self._legs:
            self._start(parsed.start)
        elif parsed.event == "stop":
            self.close("closed")

    def _start(self, start: _Start) -> None:
        """The caller is the inbound track; `claim` is theirs, and `outbound_claim` the other side's."""
        parameters = start.custom_parameters
        name = parameters.get("stream") or start.call_sid
        for track in sorted(start.tracks):
            stream, key = (name, "claim") if track == "inbound" else (f"{name}-outbound", "outbound_claim")
            self._legs[track] = self._open_leg(Opening("twilio", stream, FORMAT, parameters.get(key) or None))

    def binary(self, message: bytes) -> None:
        raise InputError("not a Twilio message: Twilio sends only text")


def _spellings(url: str) -> Iterator[str]:
    """Twilio may sign a URL with or without its port and a closing slash."""
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(f":{parts.port}")
    for place in {parts.netloc, host, *([] if parts.port else [f"{host}:443", f"{host}:80"])}:
        for slash in ("", "/"):
            yield parts._replace(netloc=place, path=parts.path.rstrip("/") + slash).geturl()


def signed(signature: str, url: str, auth_token: str) -> bool:
    """Whether Twilio signed a connection to `url`, the address that it was given in TwiML."""
    given = signature.encode(errors="replace")
    return any(
        hmac.compare_digest(given, base64.b64encode(hmac.digest(auth_token.encode(), spelling.encode(), digest)))
        for spelling in _spellings(url)
        for digest in ("sha1", "sha256")
    )
