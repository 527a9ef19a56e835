"""Gives streams their verdicts: against the claimed speaker, or else against everyone enrolled."""

import math
from collections.abc import Sequence

from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, thresholds_for
from speakerd.engine.engine import Engine
from speakerd.engine.fusion import fuse
from speakerd.engine.scorers.embedding import vectors_of
from speakerd.engine.stream import Stream, Verdict
from speakerd.engine.units import HANDSETS
from speakerd.engine.voice import Roster


class Judge:
    def __init__(self, engine: Engine, false_accept: float | None = None) -> None:
        self._engine = engine
        self._weights = engine.bundle.arrays["fusion"]["weights"]
        self.false_accept = false_accept or DEFAULT_FALSE_ACCEPT
        self.thresholds = thresholds_for(self.false_accept, engine.bundle.arrays["fusion"])

    def judge(self, streams: Sequence[Stream], roster: Roster) -> None:
        """Update the verdicts of streams that have heard some speech."""
        summaries = self._engine.summarise([stream.hearing.heard for stream in streams])
        unclaimed = [row for row, stream in enumerate(streams) if stream.claim is None]
        shortlists = iter(roster.shortlists(vectors_of(summaries.by_scorer["embedding"][unclaimed])))
        names = [next(shortlists) if stream.claim is None else [stream.claim] for stream in streams]
        voices = [{name: voice for name in own if (voice := roster.voice(name))} for own in names]
        llrs, scores = [], []
        if any(voices):
            (trials,) = self._engine.compare(streams, summaries, [list(own.values()) for own in voices], ["hnorm"])
            llrs, scores = fuse(trials, self._weights).tolist(), trials.scores.tolist()

        first = 0
        for stream, own, handset in zip(streams, voices, summaries.handsets.argmax(axis=1).tolist(), strict=True):
            if not own:
                stream.verdict = Verdict(stream.claim, handset=HANDSETS[handset])
                continue
            best, name = max(enumerate(own, first), key=lambda candidate: llrs[candidate[0]])
            first += len(own)
            before = stream.verdict.decision if name == stream.verdict.speaker else "undecided"
            candidates = max(len(roster), 1) if stream.claim is None else 1
            decision = self.thresholds.decide(llrs[best], stream.hearing.heard.speech_s, before, candidates)
            parts = zip(self._engine.scorers, scores[best], strict=True)
            answered = {scorer: score for scorer, score in parts if not math.isnan(score)}
            stream.verdict = Verdict(name, llrs[best], decision, answered, HANDSETS[handset])
