"""Gives streams their verdicts and alerts: against the claimed speaker, or else against everyone enrolled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from speakerd.engine.change import DOUBT
from speakerd.engine.decision import DEFAULT_FALSE_ACCEPT, Decision, thresholds_for
from speakerd.engine.engine import Engine, Summaries
from speakerd.engine.evidence import Evidence
from speakerd.engine.fusion import fuse
from speakerd.engine.replay import REPLAY_VOTES, replay_votes, suspect_votes
from speakerd.engine.scorers.embedding import vectors_of
from speakerd.engine.stream import Alert, Stream, Verdict
from speakerd.engine.units import HANDSETS
from speakerd.engine.voice import Roster, Voice

SHORTLIST, WATCHED_SHORTLIST = 3, 2  # the closest by embedding, who are then scored in full


class Match(NamedTuple):
    voice: Voice
    llr: float
    scores: list[float]
    new: bool  # not compared with this evidence at the last look


class Judge:
    def __init__(self, engine: Engine, false_accept: float | None = None) -> None:
        self._engine = engine
        self._weights = engine.bundle.arrays["fusion"]["weights"]
        self.false_accept = false_accept or DEFAULT_FALSE_ACCEPT
        self.thresholds = thresholds_for(self.false_accept, engine.bundle.arrays["fusion"])

    def judge(self, streams: Sequence[Stream], roster: Roster) -> None:
        """Update the verdicts of streams that have heard some speech."""
        many = [stream.hearing.heard for stream in streams]
        summaries = self._engine.summarise(many)
        unclaimed = [row for row, stream in enumerate(streams) if stream.claim is None]
        shortlists = iter(roster.shortlists(vectors_of(summaries.by_scorer["embedding"][unclaimed]), SHORTLIST))
        candidates = [next(shortlists) if stream.claim is None else [stream.claim] for stream in streams]
        watched = self._watched(summaries, roster, WATCHED_SHORTLIST)
        matches = self._match(many, summaries, [a + b for a, b in zip(candidates, watched, strict=True)], roster)
        handsets = summaries.handsets.argmax(axis=1).tolist()
        for stream, own, suspects, found, handset in zip(streams, candidates, watched, matches, handsets, strict=True):
            known = {name: found[name] for name in own if name in found}
            stream.verdict = self._verdict(stream, known, len(roster), HANDSETS[handset])
            for alert in self._listed(suspects, found, stream.hearing.heard, roster):
                stream.raise_once(alert)

    def screen(self, recordings: Sequence[Evidence], roster: Roster, enrolled_as: str) -> list[Alert]:
        """Compare a new enrolment with the watchlists."""
        if not roster.watched:
            return []
        summaries = self._engine.summarise(recordings)
        shortlists = self._watched(summaries, roster, WATCHED_SHORTLIST + 1)
        watched = [[name for name in own if name != enrolled_as] for own in shortlists]
        results = zip(watched, self._match(recordings, summaries, watched, roster), recordings, strict=True)
        return list({alert.speaker: alert for result in results for alert in self._listed(*result, roster)}.values())

    @staticmethod
    def _watched(summaries: Summaries, roster: Roster, size: int) -> list[list[str]]:
        vectors = vectors_of(summaries.by_scorer["embedding"])
        return roster.watched.shortlists(vectors, size) if roster.watched else [[]] * len(vectors)

    def _match(
        self, many: Sequence[Evidence], summaries: Summaries, names: Sequence[list[str]], roster: Roster
    ) -> list[dict[str, Match]]:
        voices = [{name: voice for name in own if (voice := roster.voice(name))} for own in names]
        if not any(voices):
            return [{} for _ in many]
        before = [heard.memos for heard in many]
        (trials,) = self._engine.compare(many, summaries, [list(own.values()) for own in voices], ["hnorm"])
        results = zip(fuse(trials, self._weights).tolist(), trials.scores.tolist(), strict=True)
        return [
            {name: Match(voice, *next(results), voice not in compared) for name, voice in own.items()}
            for own, compared in zip(voices, before, strict=True)
        ]

    def _listed(self, names: list[str], matches: dict[str, Match], heard: Evidence, roster: Roster) -> list[Alert]:
        return [
            Alert("watchlist", name, matches[name].llr, roster.watchlists[name])
            for name in names
            if name in matches
            and self.thresholds.decide(matches[name].llr, heard.speech_s, "undecided", len(roster.watchlists))
            == "accept"
        ]

    def _verdict(self, stream: Stream, matches: dict[str, Match], enrolled: int, handset: str) -> Verdict:
        if not matches:
            return Verdict(stream.claim, handset=handset)
        heard = stream.hearing.heard
        name, match = max(matches.items(), key=lambda item: item[1].llr)
        same = name == stream.verdict.speaker
        before: Decision = stream.verdict.decision if same else "undecided"
        decision = self.thresholds.decide(match.llr, heard.speech_s, before, enrolled if stream.claim is None else 1)

        votes = replay_votes(heard, match.voice, all_heard=match.new or not same)
        if votes >= REPLAY_VOTES:
            stream.raise_once(Alert("replay", name))
        if ("replay", name) in stream.raised:
            decision = "reject"
        elif decision == "accept":
            suspect = before != "accept" and votes >= suspect_votes(heard)
            decision = "undecided" if suspect or stream.drop >= DOUBT else decision
        parts = zip(self._engine.scorers, match.scores, strict=True)
        return Verdict(name, match.llr, decision, {s: score for s, score in parts if not math.isnan(score)}, handset)
