"""An enrolment request: gathers its audio, enrols it, and judges its quality."""

import asyncio
import time
import uuid

import numpy as np
import structlog

from speakerd.errors import InputError
from speakerd.ingest.pcm import decode, encode_s16
from speakerd.service.answer import Reply
from speakerd.service.hub import Hub
from speakerd.service.library import Enrolment, Library, check_size
from speakerd.service.reporter import Reporter
from speakerd.service.requests import Enrol, clean_name
from speakerd.service.session import Session
from speakerd.service.settings import CALL_ENROLMENT_S, DAY_S, LONGEST_ENROLMENT_S, Settings
from speakerd.service.uploads import decoded
from speakerd.store.records import Recording
from speakerd_client.events import VERSION, Event

log = structlog.get_logger()
GOOD_SPEECH_S = 20
CLIPPED_LEVEL, CLIPPED_SHARE = 0.99, 0.005
QUIET_PEAK = 0.01
POLL_S = 0.05


def _advice(speech_s: float, recordings: list[Recording]) -> list[str]:
    advice = []
    if speech_s < GOOD_SPEECH_S - 1:
        advice.append(f"add more speech: {GOOD_SPEECH_S} s or more gives fewer errors")
    levels = [np.abs(decode(each.pcm, "s16")) for each in recordings if each.pcm]
    if any(np.mean(level >= CLIPPED_LEVEL) > CLIPPED_SHARE for level in levels):
        advice.append("a recording is clipped: lower the input level")
    if any(level.max() < QUIET_PEAK for level in levels):
        advice.append("a recording is very quiet: raise the input level or move closer")
    return advice


async def _record_call(hub: Hub, session: Session, wanted_s: float) -> bytearray:
    """No call is recorded unasked, so this takes what is said from now on."""
    if session.recording is not None:
        raise InputError(f"the stream {session.id!r} is already being enrolled")
    recording = session.recording = bytearray()
    enough_s, deadline = session.state.speech_s + wanted_s, time.monotonic() + CALL_ENROLMENT_S
    doubts = session.doubts
    try:
        while session.state.speech_s < enough_s and session.state.type != "end" and time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
            if session.recording is not recording or session.doubts != doubts:
                raise InputError(f"another voice may have taken over {session.id!r}, so nobody was enrolled")
    finally:
        session.recording = None
    hub.restart(session, session.format)  # or the call would be found to replay its own enrolment
    return recording


async def _recording(hub: Hub, session: Session, wanted_s: float) -> Recording:
    pcm = session.recording if session.enrolling else await _record_call(hub, session, wanted_s)
    return Recording(session.format.rate, encode_s16(decode(bytes(pcm or b""), session.format.encoding)))


async def enrol(request: Enrol, by: str, settings: Settings, hub: Hub, library: Library, reporter: Reporter) -> Reply:
    name = clean_name(request.name)
    if any(len(each.pcm) % 2 for each in request.recordings):
        raise InputError("a recording has an odd number of bytes; it must be 16-bit PCM")
    if request.expires and request.expires <= time.time():
        raise InputError(f"the enrolment of {name!r} has already expired")
    await library.check_mode(name, request.mode)
    recordings = [Recording(each.rate, each.pcm) for each in request.recordings]
    for file in request.files:
        recordings.append(await decoded(file, LONGEST_ENROLMENT_S))
        check_size(recordings)
    for session in [hub.find(stream) for stream in request.streams]:
        recordings.append(await _recording(hub, session, request.speech_s))
    expires = request.expires or (time.time() + settings.expire_days * DAY_S if settings.expire_days else None)
    speaker, alerts = await library.enrol(Enrolment(name, recordings, request.mode, expires, not request.force, by))
    log.info("speaker enrolled", speaker=name, mode=request.mode, speech_s=speaker.speech_s, by=by)
    stream = f"enrolment-{uuid.uuid4().hex[:12]}"
    for seq, alert in enumerate(map(vars, alerts)):
        facts = {"speaker": name, "speech_s": speaker.speech_s, "alerts": [alert["kind"]], "alert": alert}
        reporter.publish(Event(VERSION, "alert", stream, seq, time.time(), "enrolment", **facts))  # type: ignore[arg-type]
    advice = await asyncio.to_thread(_advice, speaker.speech_s, recordings)
    return {"speaker": speaker._asdict(), "quality": "fair" if advice else "good", "advice": advice, "alerts": alerts}
