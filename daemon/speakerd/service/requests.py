"""What the control and audio sockets take. Decoding checks every type and range."""

import unicodedata
from typing import Annotated, ClassVar, Literal, get_args

from msgspec import Meta, Struct

from speakerd.engine.units import HIGHEST_RATE, LEAST_ENROLMENT_S, LOWEST_RATE
from speakerd.errors import InputError
from speakerd.ingest.pcm import Encoding
from speakerd.service.settings import LONGEST_NAME, MOST_RECORDINGS

Rate = Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)]
Mode = Literal["new", "add", "replace"]
Role = Literal["subscribe", "send", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
Text = Annotated[str, Meta(max_length=4 * LONGEST_NAME)]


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
    roles: ClassVar[tuple[Role, ...]] = ()  # that may ask, besides admin
    id: int | str | None = None


class Status(Request):
    roles = ("subscribe", "send")


class Snapshot(Request):
    roles = ("subscribe",)


class History(Request):
    roles = ("subscribe",)
    stream: str


class Subscribed(Request):
    roles = ("subscribe",)
    token: Text


class List(Request):
    containing: Text = ""
    most: Annotated[int, Meta(ge=1, le=1 << 31)] | None = None


class Show(Request):
    name: str


class Recordings(Request):
    name: str


class Delete(Request):
    name: str


class Pcm(Struct, forbid_unknown_fields=True):
    rate: Rate
    pcm: bytes


class File(Struct, forbid_unknown_fields=True):
    content: bytes
    name: Text = "a file"  # for messages
    channel: Annotated[int, Meta(ge=1)] | None = None


class Verify(Request):
    file: File
    claim: str | None = None


class Enrol(Request):
    name: str
    files: Annotated[tuple[File, ...], Meta(max_length=MOST_RECORDINGS)] = ()
    recordings: Annotated[tuple[Pcm, ...], Meta(max_length=MOST_RECORDINGS)] = ()
    streams: Annotated[tuple[str, ...], Meta(max_length=MOST_RECORDINGS)] = ()
    mode: Mode = "new"
    speech_s: Annotated[float, Meta(ge=LEAST_ENROLMENT_S, le=120)] = 20  # to take from a live call
    expires: Annotated[float, Meta(gt=0, le=1e11)] | None = None
    force: bool = False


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


class Audit(Request):
    after: Annotated[int, Meta(ge=0, le=1 << 62)] = 0
    since: float = 0
    name: str | None = None


class Keys(Request):
    pass


class Grant(Request):
    name: str
    public: Annotated[str, Meta(pattern=r"^[-0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]
    may: Annotated[frozenset[Role], Meta(min_length=1)]


class Revoke(Request):
    name: str


class Reload(Request):
    pass


class Open(Request):
    roles = ("send",)
    rate: Rate
    stream: str | None = None
    encoding: Encoding = "s16"
    claim: str | None = None
    identify: bool = False
    record: bool = False
    forget_after_s: Annotated[float, Meta(gt=0)] | None = None


class Sync(Request):
    roles = ("send",)
    stream: str


class Close(Request):
    roles = ("send",)
    stream: str


class End(Request, tag="close"):
    stream: str


StreamRequest = Snapshot | History | Subscribed | Claim | Allot | End | Verify
SpeakerRequest = List | Show | Recordings | Delete | Enrol | Watchlist
DaemonRequest = Status | Audit | Keys | Grant | Revoke | Reload
ControlRequest = StreamRequest | SpeakerRequest | DaemonRequest
AudioRequest = Open | Sync | Close
