"""How a daemon is set up, and the limits on what it takes."""

from dataclasses import dataclass, field
from pathlib import Path

LONGEST_NAME = 128
LARGEST_MESSAGE = 32 << 20
LONGEST_ENROLMENT_S = 600
MOST_RECORDINGS = 200
STREAM_BACKLOG_BYTES = 128 << 20
TOTAL_BACKLOG_BYTES = 1 << 30
CALL_ENROLMENT_S = 300  # the longest wait for enough speech in a live call
CLAIM_AHEAD_S = 600
MOST_CLAIMS_AHEAD = 100_000
QUEUED_EVENTS = 20_000  # for each subscriber
DAY_S = 86_400
NEED_RESTART = (
    *("data_dir", "store_key", "control", "events", "audio", "curve", "rtp", "audiosocket", "http", "workers"),
    *("mic", "device", "files", "channel"),
)


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    store_key: Path | None = None
    bundle: Path | None = None
    scorers: tuple[str, ...] = ()  # beyond those that the bundle fuses
    control: str | None = None  # each address is an owner-only ipc:// socket unless given
    events: str | None = None
    audio: str | None = None
    curve: bool = False  # also on loopback
    claim: str | None = None
    false_accept: float | str | None = None
    false_alarm: float | None = None
    workers: int = 1
    max_streams: int = 1000
    idle_s: float = 60.0
    expire_days: float | None = None
    audit_days: float | None = None
    mic: bool = False
    device: str | None = None
    files: tuple[Path, ...] = ()
    channel: int | None = None
    rtp: str | None = None
    rtp_payloads: tuple[str, ...] = ()
    rtp_idle_s: float = 10.0
    audiosocket: str | None = None
    audiosocket_rate: int | None = None
    allow: tuple[str, ...] = ()
    http: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    twilio_url: str | None = None
    twilio_auth_token: str | None = field(default=None, repr=False)
    log_level: str = "info"
    private: bool = False  # serves one command: other programs do not find it, and it rebuilds only on demand
