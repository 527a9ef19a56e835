"""The engine as a library: no daemon, no sockets, and nothing stored."""

import os
from collections.abc import Sequence
from pathlib import Path

from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge, Rules
from speakerd.engine.one_voice import second_voice
from speakerd.engine.roster import Roster
from speakerd.engine.scorers import choose
from speakerd.engine.stream import Stream, Verdict
from speakerd.engine.units import HIGHEST_RATE, LOWEST_RATE, Audio, Floats
from speakerd.engine.voice import Voice
from speakerd.errors import InputError
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle

Recording = str | os.PathLike[str] | tuple[Floats, int]  # a file, or mono samples with a full scale of 1 and their rate


def _audio(recording: Recording) -> Audio:
    if not isinstance(recording, tuple):
        return read_audio(Path(recording))
    _check(*recording)
    return Audio(*recording)


def _check(samples: Floats, rate: int) -> None:
    if samples.ndim != 1 or samples.dtype.kind != "f" or not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise InputError(f"samples must be one channel of floats, at {LOWEST_RATE} to {HIGHEST_RATE} Hz")


class Verifier:
    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        false_accept: float | None = None,
        scorers: Sequence[str] = (),
    ) -> None:
        models = load_bundle(Path(bundle) if bundle else None)
        self.judge = Judge(Engine(models, choose(models, scorers)), Rules(false_accept))
        self._voices: dict[str, Voice] = {}
        self.roster = Roster(self._voices)

    def enrol(self, name: str, *recordings: Recording, force: bool = False) -> None:
        heard = self.judge.engine.hear(map(_audio, recordings))
        if not force and (cause := second_voice(self.judge.engine, heard)):
            raise InputError(cause)
        self._voices[name] = voice = self.judge.engine.enrol(heard)
        self.roster.everyone.put(name, voice.vector)

    def open(self, rate: int, claim: str | None = None) -> Call:
        """A live stream. With no claim it is compared with everyone enrolled."""
        if claim is not None and claim not in self._voices:
            raise InputError(f"nobody is enrolled as {claim!r}")
        return Call(self, self.judge.engine.open(rate, claim), rate)

    def verify(self, claim: str | None, recording: Recording) -> Verdict:
        samples, rate = _audio(recording)
        (call := self.open(rate, claim)).push(samples)
        return call.close()


class Call:
    def __init__(self, verifier: Verifier, stream: Stream, rate: int) -> None:
        self._verifier, self._stream, self._rate = verifier, stream, rate
        self.alerts = stream.alerts

    def push(self, samples: Floats) -> Verdict:
        """Take any amount of audio, and return what is known now."""
        _check(samples, self._rate)
        self._stream.feed.push(samples)
        return self._score()

    def close(self) -> Verdict:
        self._stream.feed.close()
        return self._score()

    def _score(self) -> Verdict:
        judge = self._verifier.judge
        while self._stream.feed.ready:
            if judge.engine.listen([self._stream]):
                judge.judge([self._stream], self._verifier.roster)
        return self._stream.verdict
