"""The control socket."""

import time
from importlib.metadata import version
from typing import assert_never

import structlog
import zmq.asyncio

from speakerd.errors import InputError
from speakerd.ingest.pcm import decode, encode_s16
from speakerd.service import requests
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.publisher import Publisher
from speakerd.service.quality import assess
from speakerd.service.requests import ControlRequest, clean_name
from speakerd.service.router import Reply, Router
from speakerd.store.database import Recording

log = structlog.get_logger()


class ControlSocket(Router[ControlRequest]):
    def __init__(
        self, context: zmq.asyncio.Context, url: str, hub: Hub, library: Library, publisher: Publisher, facts: Reply
    ) -> None:
        super().__init__(context, url, ControlRequest)
        self._hub, self._library, self._publisher = hub, library, publisher
        self._facts, self._started = facts, time.monotonic()

    async def handle(self, peer: bytes, request: ControlRequest) -> Reply:
        match request:
            case requests.Status():
                return await self._status()
            case requests.Snapshot():
                return {"events": [each.state for each in self._hub.sessions.values() if not each.options.record]}
            case requests.Subscribed():
                await self._publisher.subscribed(request.token)
                return {}
            case requests.List():
                return {"speakers": [speaker._asdict() for speaker in await self._library.speakers()]}
            case requests.Show():
                return {"speaker": (await self._library.speaker(clean_name(request.name)))._asdict()}
            case requests.Recordings():
                return {
                    "recordings": [each._asdict() for each in await self._library.recordings(clean_name(request.name))]
                }
            case requests.Enrol():
                return await self._enrol(request)
            case requests.Delete():
                await self._library.delete(name := clean_name(request.name))
                self._hub.speaker_changed(name)
                log.info("speaker deleted", speaker=name)
                return {}
            case requests.Claim():
                return {"event": await self._hub.claim(self._hub.find(request.stream), request.name)}
        assert_never(request)

    async def _status(self) -> Reply:
        await self._library.refresh()
        return self._facts | {
            "version": version("speakerd"),
            "uptime_s": time.monotonic() - self._started,
            "control": self.url,
            "streams": len(self._hub.sessions),
            "speakers": len(self._library.roster) + len(self._library.unbuilt),
            "rebuilding": len(self._library.unbuilt),
            "false_accept": self._hub.judge.false_accept,
            "thresholds": self._hub.judge.thresholds._asdict(),
        }

    async def _enrol(self, request: requests.Enrol) -> Reply:
        name = clean_name(request.name)
        if any(len(each.pcm) % 2 for each in request.recordings):
            raise InputError("a recording has an odd number of bytes; it must be 16-bit PCM")
        recordings = [Recording(each.rate, each.pcm) for each in request.recordings]
        for session in map(self._hub.find, request.streams):
            if not session.options.record:
                raise InputError(f"the stream {session.id!r} was not opened with `record`")
            recordings.append(Recording(session.options.rate, encode_s16(session.recorded())))
        speaker = await self._library.enrol(name, recordings, request.mode)
        self._hub.speaker_changed(name)
        log.info("speaker enrolled", speaker=name, mode=request.mode, speech_s=speaker.speech_s)
        quality, advice = assess(speaker.speech_s, [decode(each.pcm, "s16") for each in recordings])
        return {"speaker": speaker._asdict(), "quality": quality, "advice": advice}
