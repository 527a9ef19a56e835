"""FreeSWITCH mod_audio_stream and mod_audio_fork: optional text metadata, then binary 16-bit PCM.

The rate and the channel count are not on the wire, so they come in the URL's query or in the metadata.
"""

import uuid
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from speakerd.engine.units import HIGHEST_RATE, LOWEST_RATE
from speakerd.errors import InputError
from speakerd.ingest.legs import Opening
from speakerd.ingest.pcm import Format
from speakerd.ingest.websocket.dialect import Dialect


class _Options(msgspec.Struct):
    rate: Annotated[int, msgspec.Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)]
    channels: Literal[1, 2] = 1
    stream: str = ""
    claim: str = ""
    outbound_claim: str = ""


class FreeSwitch(Dialect):
    _metadata: dict[str, Any] | None = None

    def text(self, message: str) -> None:
        if self._metadata is None:
            with suppress(ValueError, RecursionError):  # metadata may be any text
                self._metadata = msgspec.json.decode(message, type=dict)

    def binary(self, message: bytes) -> None:
        if not self._legs:
            self._start()
        if len(message) % (2 * len(self._legs)):
            raise InputError(f"a message of {len(message)} bytes is not 16-bit PCM in {len(self._legs)} channels")
        if len(self._legs) == 1:
            self._legs["inbound"].write(message)
            return
        for leg, samples in zip(self._legs.values(), np.frombuffer(message, "<i2").reshape(-1, 2).T, strict=True):
            leg.write(samples.tobytes())

    def _start(self) -> None:
        try:
            options = msgspec.convert({**self._query, **(self._metadata or {})}, _Options, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"the URL's query or the metadata must give the rate, as in ?rate=8000: {error}") from None
        name, form = options.stream or uuid.uuid4().hex[:12], Format(options.rate, "s16")
        sides = [("inbound", name, options.claim), ("outbound", f"{name}-outbound", options.outbound_claim)]
        for side, stream, claim in sides[: options.channels]:
            self._legs[side] = self._open_leg(Opening("freeswitch", stream, form, claim or None))
