"""What the control and audio sockets take. Decoding checks every type and range."""

import unicodedata
from typing import Annotated, Literal

from msgspec import Meta, Struct

from speakerd.engine.engine import LEAST_ENROLMENT_S
from speakerd.engine.units import HIGHEST_RATE, LOWEST_RATE
from speakerd.errors import InputError
from speakerd.ingest.pcm import Encoding
from speakerd.service.settings import LONGEST_NAME, MOST_RECORDINGS

Rate = Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)]
Mode = Literal["new", "add", "replace"]


def clean_name(name: str, kind: str = "speaker's name") -> str:
    """One spelling of a name however it was typed: composed accents, and no space at the ends."""
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"a {kind} must have 1 to {LONGEST_NAME} characters, and no control characters")
    return name


def check_stream_id(stream: str) -> None:
    if "/" in stream or stream != clean_name(stream, "stream id"):
        raise InputError("a stream id may hold no '/', no space at its ends and no decomposed accent")


class Request(Struct, tag_field="op", tag=str.lower, forbid_unknown_fields=True, kw_only=True):
    id: int | str | None = None


class Status(Request):
    pass


class Snapshot(Request):
    pass


class Subscribed(Request):
    token: Annotated[str, Meta(max_length=LONGEST_NAME)]


class List(Request):
    pass


class Show(Request):
    name: str


class Recordings(Request):
    name: str


class Delete(Request):
    name: str


class Pcm(Struct, forbid_unknown_fields=True):
    rate: Rate
    pcm: bytes


class Enrol(Request):
    name: str
    recordings: Annotated[tuple[Pcm, ...], Meta(max_length=MOST_RECORDINGS)] = ()
    streams: Annotated[tuple[str, ...], Meta(max_length=MOST_RECORDINGS)] = ()
    mode: Mode = "new"
    speech_s: Annotated[float, Meta(ge=LEAST_ENROLMENT_S, le=120)] = 20  # to take from a live call


class Watchlist(Request):
    list: str
    name: str
    listed: bool = True


class Allot(Request):
    stream: str
    claim: str | None = None
    payloads: Annotated[tuple[str, ...], Meta(max_length=128)] = ()


class Claim(Request):
    stream: str
    name: str | None


class Open(Request):
    rate: Rate
    stream: str | None = None
    encoding: Encoding = "s16"
    claim: str | None = None
    identify: bool = False
    record: bool = False
    forget_after_s: Annotated[float, Meta(gt=0)] | None = None


class Sync(Request):
    stream: str


class Close(Request):
    stream: str


ControlRequest = (
    Status | Snapshot | Subscribed | List | Show | Recordings | Delete | Enrol | Watchlist | Claim | Allot | Close
)
AudioRequest = Open | Sync | Close
