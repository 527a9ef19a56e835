"""The control socket."""

import time
from importlib.metadata import version
from typing import NamedTuple, assert_never

import structlog
import zmq.asyncio

from speakerd.service import requests
from speakerd.service.calls import Calls
from speakerd.service.claims import Claims
from speakerd.service.enrolment import enrol
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.publisher import Publisher
from speakerd.service.requests import ControlRequest, clean_name
from speakerd.service.router import Reply, Router

log = structlog.get_logger()


class Parts(NamedTuple):
    hub: Hub
    library: Library
    publisher: Publisher
    claims: Claims
    calls: Calls


class ControlSocket(Router[ControlRequest]):
    def __init__(self, context: zmq.asyncio.Context, url: str, parts: Parts, facts: Reply) -> None:
        super().__init__(context, url, ControlRequest)
        self._parts, self._started = parts, time.monotonic()
        self._facts = facts | {"version": version("speakerd"), "control": self.url}

    async def handle(self, peer: bytes, request: ControlRequest) -> Reply:
        hub, library, publisher, claims, calls = self._parts
        match request:
            case requests.Status():
                return await self._status()
            case requests.Snapshot():
                return {"events": [each.state for each in hub.sessions.values() if not each.enrolling]}
            case requests.Subscribed():
                await publisher.subscribed(request.token)
                return {}
            case requests.List():
                return {"speakers": [speaker._asdict() for speaker in await library.speakers()]}
            case requests.Show():
                return {"speaker": (await library.speaker(clean_name(request.name)))._asdict()}
            case requests.Recordings():
                return {"recordings": [each._asdict() for each in await library.recordings(clean_name(request.name))]}
            case requests.Enrol():
                return await enrol(request, hub, library, publisher)
            case requests.Delete():
                await library.delete(name := clean_name(request.name))
                hub.speaker_changed(name)
                log.info("speaker deleted", speaker=name)
                return {}
            case requests.Watchlist():
                watchlist = clean_name(request.list, "watchlist's name")
                await library.set_listed(watchlist, clean_name(request.name), request.listed)
                return {}
            case requests.Claim():
                return {"event": await claims.make(request.stream, request.name)}
            case requests.Allot():
                return (await calls.allot(request.stream, request.claim, request.payloads))._asdict()
            case requests.Close():
                hub.close(session := hub.find(request.stream))
                return {"event": await hub.settled(session)}
        assert_never(request)

    async def _status(self) -> Reply:
        hub, library = self._parts.hub, self._parts.library
        await library.refresh()
        return self._facts | {
            "uptime_s": time.monotonic() - self._started,
            "cpu_s": time.process_time(),
            "streams": len(hub.sessions),
            "speakers": library.count,
            "rebuilding": len(library.unbuilt),
            "false_accept": hub.judge.false_accept,
            "thresholds": hub.judge.thresholds._asdict(),
        }
