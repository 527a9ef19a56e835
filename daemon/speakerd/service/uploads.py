"""Audio files that come in a request."""

import asyncio
import io
import uuid

from speakerd.errors import InputError
from speakerd.ingest.files import decode_audio
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format, encode_s16
from speakerd.service.claims import Claims
from speakerd.service.hub import Hub
from speakerd.service.requests import File, Verify
from speakerd.store.records import Recording
from speakerd_client.events import Event

LONGEST_VERIFIED_S = 3600


async def decoded(file: File, longest_s: float) -> Recording:
    def work() -> Recording:
        samples, rate = decode_audio(io.BytesIO(file.content), file.channel, longest_s)
        return Recording(rate, encode_s16(samples))

    try:
        return await asyncio.to_thread(work)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None


async def verify(request: Verify, hub: Hub, claims: Claims) -> Event:
    """Score the file as a stream, and return its `end`."""
    stream = f"file-{uuid.uuid4().hex[:12]}"
    await claims.prepare(claim := claims.of(stream, request.claim, identify=True))
    rate, pcm = await decoded(request.file, LONGEST_VERIFIED_S)
    hub.write(session := hub.open(Opening("file", stream, Format(rate, "s16"), claim)), pcm)
    hub.close(session)
    return await hub.settled(session)
