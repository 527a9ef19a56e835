"""What each control request does."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import assert_never

from speakerd.service import requests
from speakerd.service.access import Access, Caller
from speakerd.service.answer import Reply
from speakerd.service.audit import Audit
from speakerd.service.calls import Calls
from speakerd.service.claims import Claims
from speakerd.service.current import Current
from speakerd.service.enrolment import enrol
from speakerd.service.hub import Hub
from speakerd.service.library import Library
from speakerd.service.publisher import Publisher
from speakerd.service.reporter import Reporter
from speakerd.service.requests import clean_name
from speakerd.service.sockets import Bound
from speakerd.service.uploads import verify
from speakerd.store.records import Entry, Key


@dataclass
class Control:
    current: Current
    hub: Hub
    library: Library
    publisher: Publisher
    reporter: Reporter
    audit: Audit
    access: Access
    claims: Claims
    calls: Calls
    reload: Callable[[], Awaitable[None]]
    addresses: dict[str, Bound] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)
    version: str = field(default_factory=lambda: version("speakerd"))

    async def handle(self, _peer: bytes, caller: Caller, request: requests.ControlRequest) -> Reply:
        if isinstance(request, requests.StreamRequest):
            return await self._about_streams(request)
        if isinstance(request, requests.SpeakerRequest):
            return await self._about_speakers(request, caller.name)
        return await self._about_daemon(request, caller)

    async def _about_streams(self, request: requests.StreamRequest) -> Reply:
        hub = self.hub
        match request:
            case requests.Snapshot():
                return {"events": [each.state for each in hub.sessions.values() if not each.enrolling]}
            case requests.History():
                return {"scores": list(hub.find(request.stream).history)}
            case requests.Subscribed():
                await self.publisher.subscribed(request.token)
                return {}
            case requests.Claim():
                return {"event": await self.claims.make(request.stream, request.name)}
            case requests.Allot():
                return (await self.calls.allot(request.stream, request.claim, request.payloads))._asdict()
            case requests.Verify():
                return {"event": await verify(request, hub, self.claims)}
            case requests.End():
                hub.close(session := hub.find(request.stream))
                return {"event": await hub.settled(session)}
        assert_never(request)

    async def _about_speakers(self, request: requests.SpeakerRequest, by: str) -> Reply:
        library, store = self.library, self.library.store
        if isinstance(request, requests.List):
            found = await asyncio.to_thread(store.speakers, request.containing, request.most or -1)
            return {"speakers": [speaker._asdict() for speaker in found]}
        name = clean_name(request.name)
        match request:
            case requests.Show():
                return {"speaker": (await library.speaker(name))._asdict()}
            case requests.Recordings():
                await library.speaker(name)
                self.audit.note(Entry(time.time(), "exported", name, {"by": by}))
                return {"recordings": [each._asdict() for each in await asyncio.to_thread(store.recordings, name)]}
            case requests.Enrol():
                return await enrol(request, by, self.current.settings, self.hub, library, self.reporter)
            case requests.Delete():
                await library.delete(name, by)
                return {}
            case requests.Watchlist():
                await library.set_listed(clean_name(request.list, "watchlist's name"), name, request.listed, by)
                return {}
        assert_never(request)

    async def _about_daemon(self, request: requests.DaemonRequest, caller: Caller) -> Reply:
        match request:
            case requests.Status():
                return await self._status(caller)
            case requests.Audit():
                await self.audit.write()
                name = request.name and clean_name(request.name)
                page = await asyncio.to_thread(self.library.store.audit, request.after, request.since, name)
                return {
                    "entries": [
                        {"id": n, "time": e.time, "action": e.action, "speaker": e.speaker} | e.facts for n, e in page
                    ]
                }
            case requests.Keys():
                return {"keys": [key._asdict() for key in self.access.keys.values()]}
            case requests.Grant():
                key = Key(clean_name(request.name, "key's name"), request.public, sorted(request.may))
                return {"server": await self.access.grant(key, caller.name)}
            case requests.Revoke():
                await self.access.revoke(clean_name(request.name, "key's name"), caller.name)
                return {}
            case requests.Reload():
                await self.reload()
                return {}
        assert_never(request)

    async def _status(self, caller: Caller) -> Reply:
        (everyone, built), judge = await self.library.count(), self.library.judge
        return {name: each.given if caller.remote else each.local for name, each in self.addresses.items()} | {
            "version": self.version,
            "listening": {name: each.given for name, each in self.addresses.items()},
            "tls": bool(self.current.tls),
            "bundle": judge.engine.bundle.hash,
            "scorers": list(judge.engine.scorers),
            "uptime_s": time.monotonic() - self.started,
            "cpu_s": time.process_time(),
            "stages_s": self.reporter.metrics.stages_s,
            "workers": [lane.worker.pid for lane in self.hub.lanes],
            "streams": len(self.hub.sessions),
            "refusing": self.hub.refusal(),
            "speakers": everyone,
            "rebuilding": everyone - built,
            "false_accept": judge.false_accept,
            "asked": judge.rules.false_accept,
            "thresholds": judge.thresholds._asdict(),
        }
