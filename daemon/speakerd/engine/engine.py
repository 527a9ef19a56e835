"""The engine: every stage, run once over a batch of streams."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.caution import caution_for, pair_counts, settled_distances, strangeness_of, wording_of
from speakerd.engine.change import CHANGE, UNFIT, WARY, drop_of, note_seconds
from speakerd.engine.evidence import Evidence, unpack
from speakerd.engine.feed import Feed
from speakerd.engine.frontend import spectra
from speakerd.engine.fusion import Trials
from speakerd.engine.listener import Listener
from speakerd.engine.norms import Norm, fit_norms, identity_norms, normalise
from speakerd.engine.scorers import choose, kind_of
from speakerd.engine.scorers.embedding import BUCKET_BLOCKS, Embedding
from speakerd.engine.stream import Alert, Stream, Verdict
from speakerd.engine.tape import Tape
from speakerd.engine.units import (
    FRAMES_PER_S,
    HORIZON_BLOCKS,
    LEAST_ENROLMENT_S,
    WIDEBAND,
    Array,
    Arrays,
    Audio,
    Floats,
    to_16_bits,
)
from speakerd.engine.voice import Voice
from speakerd.errors import InputError

Aligner = Callable[[Audio], Array]  # gives the phone state of each frame, in place of the tokenizer's own


class Summaries(NamedTuple):
    """What is known of some streams, whoever they are compared with. Each array has a row for each."""

    by_scorer: dict[str, Floats]
    handsets: Floats  # posteriors


def handset_posteriors(many: Sequence[Evidence]) -> Floats:
    logits = np.array([heard.handset_sums for heard in many])
    logits /= np.maximum([len(heard.features) for heard in many], 1)[:, None]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def _caution(heard: Evidence, voice: Voice) -> float:
    return caution_for(heard.tokens.rows, voice.wording, voice.strangeness) if len(heard.tokens) else voice.strangeness


class Engine:
    def __init__(
        self,
        bundle: Bundle,
        scorers: Sequence[str] | None = None,
        change_drop: float = CHANGE,
        lap: Callable[[str], None] = lambda _stage: None,
    ) -> None:
        """`lap` is told of the end of each stage, for whoever keeps time."""
        self.bundle, self.change_drop, self.lap = bundle, change_drop, lap
        self.listener = Listener(bundle, lap)
        self.scorers = {name: kind_of(name)(bundle, name) for name in scorers or choose(bundle)}
        self._normed = {name: scorer for name, scorer in self.scorers.items() if scorer.normed}
        self.key = "+".join([bundle.hash, *self.scorers])  # voices are good for engines with the same key

    def open(self, rate: int, claim: str | None = None, horizon_blocks: int | None = HORIZON_BLOCKS) -> Stream:
        return Stream(Feed(rate), self.listener.start(horizon_blocks), claim)

    def _forget(self, stream: Stream) -> None:
        stream.hearing, stream.verdict = self.listener.start(HORIZON_BLOCKS), Verdict(stream.claim)
        stream.drop = 0

    def listen(self, streams: Sequence[Stream]) -> list[Stream]:
        """Advance each stream, whose feed must be ready, by one block. Return those with speech in it."""
        mel, samples = spectra([s.feed for s in streams])
        self.lap("spectra")
        blocks = self.listener.advance([s.hearing for s in streams], mel)
        rows = blocks.streams.tolist()
        speaking, blocks = [streams[row] for row in rows], blocks._replace(samples=[samples[row] for row in rows])
        for stream, frames in zip(speaking, blocks.speech.sum(axis=1).tolist(), strict=True):
            stream.speech_s += frames / FRAMES_PER_S
            stream.last_speech_s = stream.audio_s
        for stream in streams:
            limit_s = stream.forget_after_s
            if limit_s and stream.audio_s - stream.last_speech_s >= limit_s and stream.hearing.heard.speech_s:
                self._forget(stream)
        if many := [stream.hearing.heard for stream in speaking]:
            for name, scorer in self.scorers.items():
                scorer.fold(many, blocks)
                self.lap(name)
            self._notice_changes(speaking)
            self.lap("change")
        return speaking

    def _notice_changes(self, streams: Sequence[Stream]) -> None:
        if not isinstance(embedding := self.scorers.get(Embedding.kind), Embedding):
            return
        note_seconds(embedding, [stream.hearing.heard for stream in streams])
        for stream in streams:
            heard = stream.hearing.heard
            if not heard.horizon or (stream.drop < WARY and heard.blocks.end % BUCKET_BLOCKS):
                continue
            stream.drop, block = drop_of(heard)
            stream.doubts += stream.drop >= UNFIT
            if stream.drop >= self.change_drop:
                heard.forget_before(block)
                heard.changed_at = heard.blocks.end
                stream.alerts.append(Alert("speaker_change"))
                stream.verdict = Verdict(stream.claim)

    def load(self, audio: Audio, horizon_blocks: int | None = HORIZON_BLOCKS, align: Aligner | None = None) -> Stream:
        """A stream that holds a whole recording, not yet listened to."""
        stream = self.open(audio.rate, horizon_blocks=horizon_blocks)
        stream.hearing.alignment = align(audio) if align else None
        stream.feed.push(audio.samples)
        stream.feed.close()
        return stream

    def hear(self, recordings: Iterable[Audio], align: Aligner | None = None) -> list[Evidence]:
        """Listen to whole recordings, forgetting nothing. They are rounded to 16 bits, as stored ones are."""
        rounded = (Audio(to_16_bits(samples) / np.float32(32768), rate) for samples, rate in recordings)
        streams = [self.load(audio, None, align) for audio in rounded]
        while ready := [stream for stream in streams if stream.feed.ready]:
            self.listen(ready)
        return [stream.hearing.heard for stream in streams]

    def summarise(self, many: Sequence[Evidence]) -> Summaries:
        summaries = Summaries({}, handset_posteriors(many))
        self.lap("decisions")
        for name, scorer in self.scorers.items():
            summaries.by_scorer[name] = scorer.summarise(many)
            self.lap(name)
        return summaries

    @cached_property
    def _impostors(self) -> tuple[list[Evidence], Summaries]:
        """Summaries that take long are in the bundle."""
        arrays = self.bundle.arrays["impostors"]
        many = unpack(arrays)
        own = {name: arrays[name] if name in arrays else each.summarise(many) for name, each in self._normed.items()}
        return many, Summaries(own, arrays["handsets"])

    def enrol(self, recordings: Sequence[Evidence], least_s: float = LEAST_ENROLMENT_S, normed: bool = True) -> Voice:
        """Make a speaker's models, and their norms from the bundle's impostors."""
        spoken = [heard for heard in recordings if heard.speech_s]
        speech_s = sum(heard.speech_s for heard in spoken)
        if not spoken or speech_s < least_s:
            found = f"only {math.floor(speech_s * 10) / 10} s of speech" if spoken else "no speech"
            raise InputError(f"{found} was found; enrolment needs {least_s:g} s, and 30 s is better")
        models = {name: scorer.enrol(spoken) for name, scorer in self.scorers.items()}
        norms = identity_norms(len(self.scorers))
        if normed and self._normed:
            norms[..., [scorer.normed for scorer in self.scorers.values()]] = self._norms(models)
        handsets = np.dot([heard.speech_s for heard in spoken], handset_posteriors(spoken))
        handsets = np.divide(handsets, speech_s, dtype=np.float32)
        return Voice(models, norms, speech_s, handsets, *self._oddities(spoken, speech_s))

    def _oddities(self, spoken: Sequence[Evidence], speech_s: float) -> tuple[Floats, float]:
        """An enrolment's wording and strangeness. Without the embedding there are none."""
        if not isinstance(embedding := self.scorers.get(Embedding.kind), Embedding):
            return np.zeros_like(pair_counts(spoken), np.float32), 0.0
        usual, raw = self.bundle.arrays["usual"], embedding.raw([spoken])
        distance = settled_distances(embedding.arrays, raw, speech_s).item()
        return wording_of(usual, spoken), strangeness_of(usual, distance)

    def _norms(self, models: dict[str, Arrays]) -> Floats:
        impostors, summaries = self._impostors
        scores = [
            [
                scorer.score(heard, summary, models[name], Tape())
                for heard, summary in zip(impostors, summaries.by_scorer[name], strict=True)
            ]
            for name, scorer in self._normed.items()
        ]
        return fit_norms(np.array(scores).T, summaries.handsets)

    def _memos(self) -> dict[str, Tape]:
        return {name: Tape() for name in self.scorers}

    def compare(
        self, many: Sequence[Evidence], summaries: Summaries, voices: Sequence[Sequence[Voice]], norms: Sequence[Norm]
    ) -> list[Trials]:
        """Score each evidence against its `voices`, of which there must be one in all. One result for each norm."""
        pairs = [
            (row, heard, voice.models, heard.memos.get(voice) or heard.memos.setdefault(voice, self._memos()))
            for row, (heard, own) in enumerate(zip(many, voices, strict=True))
            for voice in own
        ]
        rows, raw = [pair[0] for pair in pairs], []
        self.lap("decisions")
        for name, scorer in self.scorers.items():
            score, summary = scorer.score, summaries.by_scorer[name]
            raw.append([score(heard, summary[row], models[name], memos[name]) for row, heard, models, memos in pairs])
            self.lap(name)
        tried, handsets = [voice for own in voices for voice in own], summaries.handsets[rows]
        figures, enrolled = np.array([voice.norms for voice in tried]), np.array([voice.handsets for voice in tried])
        wideband = enrolled[:, WIDEBAND] * handsets[:, WIDEBAND]
        amounts = (
            np.array([heard.speech_s for heard in many])[rows],
            np.array([voice.speech_s for voice in tried]),
            wideband,
            enrolled[:, WIDEBAND] + handsets[:, WIDEBAND] - 2 * wideband,
            (enrolled * handsets).sum(axis=1),
            np.array([_caution(many[row], voice) for row, voice in zip(rows, tried, strict=True)]),
        )
        return [Trials(normalise(np.array(raw).T, figures, handsets, norm), *amounts) for norm in norms]
