"""The synchronous client."""

import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import zmq

from speakerd_client.connection import Connection, NoDaemonError, connect
from speakerd_client.discovery import default_data_dir, running_daemon
from speakerd_client.events import EVENT_TYPES, SUBSCRIPTION_MARK, Event, topic
from speakerd_client.subscription import Subscription

FRAME_BYTES = 1 << 20
UNCONFIRMED_BYTES = 4 << 20
CALL_ENROLMENT_S = 300
Mode = Literal["new", "add", "replace"]


class AudioStream:
    def __init__(self, connection: Connection, stream: str) -> None:
        self.id = stream
        self._connection, self._frame = connection, stream.encode()
        self._unconfirmed = 0

    def send(self, pcm: bytes) -> None:
        """Send mono samples, of any length. Waits only if the daemon is megabytes behind."""
        for start in range(0, len(pcm), FRAME_BYTES):
            if self._unconfirmed >= UNCONFIRMED_BYTES:
                self.sync()
            frame = pcm[start : start + FRAME_BYTES]
            self._connection.send(self._frame, frame)
            self._unconfirmed += len(frame)

    def sync(self) -> Event:
        """Wait until what has been sent is scored, and return the stream's state."""
        self._unconfirmed = 0
        return Event.from_map(self._connection.request("sync", stream=self.id)["event"])

    def close(self) -> Event:
        """Return the `end` event."""
        return Event.from_map(self._connection.request("close", stream=self.id)["event"])


class Client:
    """Talks to the daemon at `control`, or else to the one that serves SPEAKERD_DATA_DIR. One for each thread."""

    def __init__(self, control: str | None = None, timeout_s: float = 120) -> None:
        control = control or running_daemon(default_data_dir())
        if control is None:
            raise NoDaemonError(f"no daemon is running for {default_data_dir()}; start one with `speakerd serve`")
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._timeout_s = timeout_s
        self._control = Connection(self._context, control, timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.destroy()

    def status(self) -> dict[str, Any]:
        return self._control.request("status")

    def snapshot(self) -> list[Event]:
        """The latest state of every live stream."""
        return [Event.from_map(event) for event in self._control.request("snapshot")["events"]]

    def speakers(self) -> list[dict[str, Any]]:
        return list(self._control.request("list")["speakers"])

    def speaker(self, name: str) -> dict[str, Any]:
        return dict(self._control.request("show", name=name)["speaker"])

    def recordings(self, name: str) -> list[tuple[int, bytes]]:
        """A speaker's enrolment audio, as (rate, 16-bit PCM)."""
        return [(each["rate"], each["pcm"]) for each in self._control.request("recordings", name=name)["recordings"]]

    def enrol(
        self, name: str, recordings: Sequence[tuple[int, bytes]] = (), streams: Sequence[str] = (), mode: Mode = "new"
    ) -> dict[str, Any]:
        """Enrol from (rate, 16-bit PCM) recordings, and from streams that were opened with `record`."""
        sent = [{"rate": rate, "pcm": pcm} for rate, pcm in recordings]
        return self._control.request("enrol", name=name, recordings=sent, streams=list(streams), mode=mode)

    def enrol_from_call(self, name: str, stream: str, speech_s: float = 20, mode: Mode = "new") -> dict[str, Any]:
        """Enrol from what is said on a live stream from now on. Returns once there is enough, or the call ends."""
        return self._control.request(
            "enrol", CALL_ENROLMENT_S, name=name, streams=[stream], speech_s=speech_s, mode=mode
        )

    def set_listed(self, watchlist: str, name: str, listed: bool = True) -> None:
        """Put an enrolled speaker on a watchlist, or take them off it."""
        self._control.request("watchlist", list=watchlist, name=name, listed=listed)

    def delete(self, name: str) -> None:
        self._control.request("delete", name=name)

    def claim(self, stream: str, name: str | None) -> Event | None:
        """Set, change or drop a stream's claim. Speech already heard counts. None if the stream is yet to start."""
        event = self._control.request("claim", stream=stream, name=name)["event"]
        return Event.from_map(event) if event else None

    def allot(self, stream: str, claim: str | None = None, payloads: Sequence[str] = ()) -> tuple[str, int]:
        """Open an RTP port for one call, and return its host and port. `payloads` are such as "96=opus"."""
        reply = self._control.request("allot", stream=stream, claim=claim, payloads=list(payloads))
        return reply["host"], reply["port"]

    def end(self, stream: str) -> Event:
        """End any live stream now, and return its `end` event."""
        return Event.from_map(self._control.request("close", stream=stream)["event"])

    @cached_property
    def _audio(self) -> Connection:
        return Connection(self._context, self.status()["audio"], self._timeout_s)

    def open(
        self,
        rate: int,
        claim: str | None = None,
        *,
        stream: str | None = None,
        encoding: Literal["s16", "s16be", "f32", "ulaw", "alaw"] = "s16",
        identify: bool = False,
        record: bool = False,
        forget_after_s: float | None = None,
    ) -> AudioStream:
        """Start a stream. The protocol page explains the options."""
        options = {"encoding": encoding, "identify": identify, "record": record, "forget_after_s": forget_after_s}
        reply = self._audio.request("open", rate=rate, claim=claim, stream=stream, **options)
        return AudioStream(self._audio, reply["stream"])

    def subscribe(self, stream: str | None = None) -> Subscription:
        """Subscribe to one stream, or to all. No event after this returns is missed for having joined late."""
        socket = connect(self._context, zmq.SUB, self.status()["events"])
        for kind in EVENT_TYPES:
            socket.subscribe(topic(kind, stream) if stream else f"{kind}/")
        # Subscriptions that wait for the connection are sent in sorted order, and this one sorts last.
        token = uuid.uuid4().hex
        socket.subscribe(SUBSCRIPTION_MARK + token.encode())
        self._control.request("subscribed", token=token)
        return Subscription(socket)
