"""The client, for asyncio. `blocking` makes the plain one of it."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import zmq
import zmq.asyncio

from speakerd_client.connection import Connection
from speakerd_client.discovery import default_data_dir, running_daemon
from speakerd_client.errors import NoDaemonError
from speakerd_client.events import Event
from speakerd_client.keys import Keys
from speakerd_client.subscription import AsyncSubscription
from speakerd_client.wire import Wire

FRAME_BYTES = 1 << 20
UNCONFIRMED_BYTES = 4 << 20
CALL_ENROLMENT_S = 300
QUIET_S = 2.0  # without events, after which the daemon is asked whether it is still there
Mode = Literal["new", "add", "replace"]
File = str | os.PathLike[str]


def _upload(path: File, channel: int | None) -> dict[str, object]:
    return {"content": Path(path).read_bytes(), "name": Path(path).name, "channel": channel}


class AsyncAudioStream:
    def __init__(self, connection: Connection, stream: str) -> None:
        self.id = stream
        self._connection, self._frame = connection, stream.encode()
        self._unconfirmed = 0

    async def send(self, pcm: bytes) -> None:
        """Send mono samples, of any length. Waits only if the daemon is megabytes behind."""
        for start in range(0, len(pcm), FRAME_BYTES):
            if self._unconfirmed >= UNCONFIRMED_BYTES:
                await self.sync()
            frame = pcm[start : start + FRAME_BYTES]
            await self._connection.send(self._frame, frame)
            self._unconfirmed += len(frame)

    async def sync(self) -> Event:
        """Wait until what has been sent is scored, and return the stream's state."""
        self._unconfirmed = 0
        return Event.from_map((await self._connection.request("sync", stream=self.id))["event"])

    async def close(self) -> Event:
        """Return the `end` event."""
        return Event.from_map((await self._connection.request("close", stream=self.id))["event"])


class AsyncClient:
    """Talks to the daemon at `control`, or else to the one that serves SPEAKERD_DATA_DIR. `key` is a key file."""

    _context_type: type[Any] = zmq.asyncio.Context

    def __init__(self, control: str | None = None, timeout_s: float = 120, *, key: File | None = None) -> None:
        control = control or running_daemon(default_data_dir())
        if control is None:
            raise NoDaemonError(f"no daemon is running for {default_data_dir()}; start one with `speakerd serve`")
        self._url, self._timeout_s, self._keys = control, timeout_s, Keys.read(Path(key)) if key else None
        self._context = self._context_type()
        self._control = self._connect(control)
        self._audio: dict[str, Connection] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.destroy(0)

    def _connect(self, url: str) -> Connection:
        return Connection(Wire(self._context, zmq.DEALER, self._keys), url, self._timeout_s)

    async def _address(self, socket: str) -> str:
        """A socket that listens on every interface is reached where the control socket was."""
        url: str = (await self.status())[socket]
        if urlsplit(url).hostname in ("0.0.0.0", "::") and self._url.startswith("tcp://"):
            return f"{self._url.rpartition(':')[0]}:{url.rpartition(':')[2]}"
        return url

    async def request(self, op: str, /, **keys: object) -> dict[str, Any]:
        """Any request of the control socket."""
        return await self._control.request(op, **keys)

    async def status(self) -> dict[str, Any]:
        return await self.request("status")

    async def snapshot(self) -> list[Event]:
        """The latest state of every live stream."""
        return [Event.from_map(event) for event in (await self.request("snapshot"))["events"]]

    async def speakers(self) -> list[dict[str, Any]]:
        return list((await self.request("list"))["speakers"])

    async def speaker(self, name: str) -> dict[str, Any]:
        return dict((await self.request("show", name=name))["speaker"])

    async def recordings(self, name: str) -> list[tuple[int, bytes]]:
        """A speaker's enrolment audio, as (rate, 16-bit PCM)."""
        return [(each["rate"], each["pcm"]) for each in (await self.request("recordings", name=name))["recordings"]]

    async def enrol(
        self,
        name: str,
        recordings: Sequence[tuple[int, bytes]] = (),
        streams: Sequence[str] = (),
        mode: Mode = "new",
        *,
        files: Sequence[File] = (),
        channel: int | None = None,
        expires: float | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """Enrol from (rate, 16-bit PCM) recordings, audio files, and streams that were opened with `record`."""
        audio = {
            "recordings": [{"rate": rate, "pcm": pcm} for rate, pcm in recordings],
            "files": [_upload(path, channel) for path in files],
            "streams": list(streams),
        }
        return await self.request("enrol", name=name, mode=mode, expires=expires, force=force, **audio)

    async def enrol_from_call(
        self,
        name: str,
        stream: str,
        speech_s: float = 20,
        mode: Mode = "new",
        *,
        expires: float | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """Enrol from what is said on a live stream from now on. Returns once there is enough, or the call ends."""
        options = {"speech_s": speech_s, "mode": mode, "expires": expires, "force": force}
        return await self._control.request("enrol", CALL_ENROLMENT_S, name=name, streams=[stream], **options)

    async def verify_file(self, name: str | None, path: File, channel: int | None = None) -> Event:
        """Score an audio file against a speaker, or with None against everyone. Return its `end` event."""
        return Event.from_map((await self.request("verify", claim=name, file=_upload(path, channel)))["event"])

    async def set_listed(self, watchlist: str, name: str, listed: bool = True) -> None:
        """Put an enrolled speaker on a watchlist, or take them off it."""
        await self.request("watchlist", list=watchlist, name=name, listed=listed)

    async def delete(self, name: str) -> None:
        await self.request("delete", name=name)

    async def claim(self, stream: str, name: str | None) -> Event | None:
        """Set, change or drop a stream's claim. Speech already heard counts. None if the stream is yet to start."""
        event = (await self.request("claim", stream=stream, name=name))["event"]
        return Event.from_map(event) if event else None

    async def allot(self, stream: str, claim: str | None = None, payloads: Sequence[str] = ()) -> tuple[str, int]:
        """Open an RTP port for one call, and return its host and port. `payloads` are such as "96=opus"."""
        reply = await self.request("allot", stream=stream, claim=claim, payloads=list(payloads))
        return reply["host"], reply["port"]

    async def end(self, stream: str) -> Event:
        """End any live stream now, and return its `end` event."""
        return Event.from_map((await self.request("close", stream=stream))["event"])

    async def open(
        self,
        rate: int,
        claim: str | None = None,
        *,
        stream: str | None = None,
        encoding: Literal["s16", "s16be", "f32", "ulaw", "alaw"] = "s16",
        identify: bool = False,
        record: bool = False,
        forget_after_s: float | None = None,
    ) -> AsyncAudioStream:
        """Start a stream. The protocol page explains the options."""
        if not self._audio:
            url = await self._address("audio")
            self._audio[url] = self._audio.get(url) or self._connect(url)
        (audio,) = self._audio.values()
        options = {"encoding": encoding, "identify": identify, "record": record, "forget_after_s": forget_after_s}
        try:
            reply = await audio.request("open", rate=rate, claim=claim, stream=stream, **options)
        except NoDaemonError:
            self._audio.clear()  # the next daemon may have another address
            raise
        return AsyncAudioStream(audio, reply["stream"])

    async def subscribe(self, stream: str | None = None, catch_up: bool = True) -> AsyncSubscription:
        """Subscribe to one stream, or to all. No event after this returns is missed for having joined late.

        With `catch_up`, the latest event of each live stream comes first, and again after a lost connection.
        """
        url, wire = await self._address("events"), Wire(self._context, zmq.SUB, self._keys)
        subscription = AsyncSubscription(wire, self._control, stream, catch_up)
        try:
            wire.connect(url)
            await subscription.join()
        except BaseException:
            subscription.close()
            raise
        return subscription

    async def wait_for_decision(self, stream: str, timeout_s: float | None = None) -> Event | None:
        """The first state of a stream that is `accept` or `reject`, or else its `end`; None if time runs out.

        The stream may be live already, or yet to start.
        """
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        with closing(await self.subscribe(stream)) as events:
            while True:
                event = await events.receive(min(QUIET_S, deadline - time.monotonic()))
                if event and (event.decision != "undecided" or event.type == "end"):
                    return event
                if time.monotonic() >= deadline:
                    return None
                if not event:
                    await self.status()
