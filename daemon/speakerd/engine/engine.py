"""The engine: every stage, run once over a batch of streams."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.change import CHANGE, DOUBT, drops
from speakerd.engine.evidence import Evidence, Tape, unpack
from speakerd.engine.feed import Feed, to_16_bits
from speakerd.engine.frontend import spectra
from speakerd.engine.fusion import Trials
from speakerd.engine.listener import Listener
from speakerd.engine.norms import Norm, fit_norms, normalise
from speakerd.engine.scorers import SCORERS
from speakerd.engine.scorers.embedding import BUCKET_BLOCKS, Embedding
from speakerd.engine.stream import Alert, Stream, Verdict
from speakerd.engine.units import FRAMES_PER_S, HORIZON_BLOCKS, WIDEBAND, Array, Arrays, Audio, Floats
from speakerd.engine.voice import Voice
from speakerd.errors import InputError

LEAST_ENROLMENT_S = 8.0


class Summaries(NamedTuple):
    """What is known of some streams, whoever they are compared with. Each array has a row for each."""

    by_scorer: dict[str, Floats]
    handsets: Floats  # posteriors


def handset_posteriors(logits: Array) -> Floats:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True), np.float32)


class Engine:
    def __init__(self, bundle: Bundle, change_drop: float = CHANGE) -> None:
        self.bundle, self.change_drop = bundle, change_drop
        self.listener = Listener(bundle)
        self.scorers = {name: scorer(bundle) for name, scorer in SCORERS.items()}

    def open(self, rate: int, claim: str | None = None, horizon_blocks: int | None = HORIZON_BLOCKS) -> Stream:
        return Stream(Feed(rate), self.listener.start(horizon_blocks), claim)

    def restart(self, stream: Stream, rate: int) -> None:
        """Forget all that a stream has heard. Its clock runs on."""
        stream.earlier_s, stream.feed = stream.audio_s + stream.feed.waiting_s, Feed(rate)
        self._forget(stream)

    def _forget(self, stream: Stream) -> None:
        stream.hearing, stream.verdict = self.listener.start(HORIZON_BLOCKS), Verdict(stream.claim)
        stream.drop = 0

    def listen(self, streams: Sequence[Stream]) -> list[Stream]:
        """Advance each stream, whose feed must be ready, by one block. Return those with speech in it."""
        blocks = self.listener.advance([s.hearing for s in streams], spectra([s.feed for s in streams]))
        speaking = [streams[row] for row in blocks.streams]
        for stream, frames in zip(speaking, blocks.speech.sum(axis=1).tolist(), strict=True):
            stream.speech_s += frames / FRAMES_PER_S
            stream.last_speech_s = stream.audio_s
        for stream in streams:
            pause_s = stream.audio_s - stream.last_speech_s
            if stream.forget_after_s and pause_s >= stream.forget_after_s and stream.hearing.heard.speech_s:
                self._forget(stream)
        if speaking:
            for scorer in self.scorers.values():
                scorer.fold([stream.hearing.heard for stream in speaking], blocks)
        if due := [s for s in speaking if s.hearing.heard.horizon and not s.hearing.heard.blocks.end % BUCKET_BLOCKS]:
            self._notice_changes(due)
        return speaking

    def _notice_changes(self, streams: Sequence[Stream]) -> None:
        embedding = self.scorers[Embedding.name]
        assert isinstance(embedding, Embedding)
        for stream, (drop, block) in zip(streams, drops(embedding, [s.hearing.heard for s in streams]), strict=True):
            stream.drop = drop
            stream.doubts += drop >= DOUBT
            if drop >= self.change_drop:
                stream.hearing.heard.forget_before(block)
                stream.alerts.append(Alert("speaker_change"))
                stream.verdict = Verdict(stream.claim)

    def load(self, audio: Audio, horizon_blocks: int | None = HORIZON_BLOCKS) -> Stream:
        """A stream that holds a whole recording, not yet listened to."""
        stream = self.open(audio.rate, horizon_blocks=horizon_blocks)
        stream.feed.push(audio.samples)
        stream.feed.close()
        return stream

    def hear(self, recordings: Iterable[Audio]) -> list[Evidence]:
        """Listen to whole recordings, forgetting nothing. They are rounded to 16 bits, as stored ones are."""
        streams = [
            self.load(Audio(to_16_bits(samples) / np.float32(32768), rate), None) for samples, rate in recordings
        ]
        while ready := [stream for stream in streams if stream.feed.ready]:
            self.listen(ready)
        return [stream.hearing.heard for stream in streams]

    def summarise(self, many: Sequence[Evidence]) -> Summaries:
        return Summaries(
            {name: scorer.summarise(many) for name, scorer in self.scorers.items()},
            handset_posteriors(np.array([heard.handset_logits() for heard in many])),
        )

    @cached_property
    def _impostors(self) -> tuple[list[Evidence], Summaries]:
        arrays = self.bundle.arrays["impostors"]
        return unpack(arrays), Summaries({name: arrays[name] for name in self.scorers}, arrays["handsets"])

    def enrol(self, recordings: Sequence[Evidence], least_s: float = LEAST_ENROLMENT_S) -> Voice:
        """Make a speaker's models, and their norms from the bundle's impostors."""
        spoken = [heard for heard in recordings if heard.speech_s]
        speech_s = sum(heard.speech_s for heard in spoken)
        if not spoken or speech_s < least_s:
            found = f"only {math.floor(speech_s * 10) / 10} s of speech" if spoken else "no speech"
            raise InputError(f"{found} was found; enrolment needs {least_s:g} s, and 30 s is better")
        models = {name: scorer.enrol(spoken) for name, scorer in self.scorers.items()}
        impostors, summaries = self._impostors
        scores = [self._scores(heard, summaries, row, models, self._memos()) for row, heard in enumerate(impostors)]
        handsets = np.sum([handset_posteriors(heard.handset_logits()) * heard.speech_s for heard in spoken], axis=0)
        return Voice(models, fit_norms(np.array(scores), summaries.handsets), speech_s, handsets / speech_s)

    def _memos(self) -> dict[str, Tape]:
        return {name: Tape() for name in self.scorers}

    def _scores(
        self, heard: Evidence, summaries: Summaries, row: int, models: dict[str, Arrays], memos: dict[str, Tape]
    ) -> list[float]:
        return [
            scorer.score(heard, summaries.by_scorer[name][row], models[name], memos[name])
            for name, scorer in self.scorers.items()
        ]

    def compare(
        self, many: Sequence[Evidence], summaries: Summaries, voices: Sequence[Sequence[Voice]], norms: Sequence[Norm]
    ) -> list[Trials]:
        """Score each evidence against its `voices`, of which there must be one in all. One result for each norm."""
        rows, raw = [], []
        for row, (heard, own) in enumerate(zip(many, voices, strict=True)):
            heard.memos = {voice: heard.memos.get(voice) or self._memos() for voice in own}
            raw += [self._scores(heard, summaries, row, voice.models, heard.memos[voice]) for voice in own]
            rows += [row] * len(own)
        tried, handsets = [voice for own in voices for voice in own], summaries.handsets[rows]
        figures = np.array([voice.norms for voice in tried])
        amounts = (
            np.array([heard.speech_s for heard in many])[rows],
            np.array([voice.speech_s for voice in tried]),
            np.array([voice.handsets[WIDEBAND] for voice in tried]) * handsets[:, WIDEBAND],
        )
        return [Trials(normalise(np.array(raw), figures, handsets, norm), *amounts) for norm in norms]
