"""Gives streams their verdicts and alerts: against the claimed speaker, or else against everyone enrolled."""

from collections.abc import Sequence
from typing import NamedTuple

from speakerd.engine.change import DOUBT
from speakerd.engine.decision import DEFAULT_FALSE_ALARM, LEAST_SPEECH_S, Decision, false_accept_rate, thresholds_for
from speakerd.engine.engine import Engine, Summaries
from speakerd.engine.evidence import Evidence
from speakerd.engine.fusion import fuse, weights_for
from speakerd.engine.replay import REPLAY_VOTES, replay_votes, suspect
from speakerd.engine.roster import Index, Roster
from speakerd.engine.scorers.embedding import BUCKET_BLOCKS, Embedding
from speakerd.engine.scorers.vectors import vectors_of
from speakerd.engine.stream import Alert, Stream, Verdict
from speakerd.engine.units import HANDSETS
from speakerd.engine.voice import Voice

SHORTLIST, WATCHED_SHORTLIST = 3, 2  # the closest by embedding, who are then scored in full
LEAD = 0.02  # the cosine by which a newcomer must beat a voice that is already on a stream's shortlist


class Match(NamedTuple):
    voice: Voice
    llr: float
    scores: list[float]
    new: bool  # not compared with this evidence at the last look


class Rules(NamedTuple):
    false_accept: float | str | None = None  # or LEAST_COST
    false_alarm: float | None = None  # of the watchlists


class Judge:
    def __init__(self, engine: Engine, rules: Rules | None = None) -> None:
        fusion, self.engine, self.rules = engine.bundle.arrays["fusion"], engine, rules or Rules()
        self._weights = weights_for(fusion, list(engine.scorers))
        self.false_accept = false_accept_rate(self.rules.false_accept, fusion)
        self.thresholds = thresholds_for(self.false_accept, fusion)
        self._alarms = thresholds_for(self.rules.false_alarm or DEFAULT_FALSE_ALARM, fusion)

    def judge(self, streams: Sequence[Stream], roster: Roster) -> None:
        """Update the verdicts of streams that have heard some speech."""
        many = [stream.hearing.heard for stream in streams]
        summaries = self.engine.summarise(many)
        candidates = [[] if stream.claim is None else [stream.claim] for stream in streams]
        if rows := [row for row, own in enumerate(candidates) if not own]:
            for row, names in zip(rows, self._shortlists(roster.everyone, summaries, rows, SHORTLIST), strict=True):
                candidates[row] = names
        if roster.watchlists:
            self._find_suspects(streams, summaries, roster)
        self.engine.lap("shortlists")
        matches = self._match(
            many, summaries, [a + s.suspects for a, s in zip(candidates, streams, strict=True)], roster
        )
        handsets = summaries.handsets.argmax(axis=1).tolist()
        for stream, own, found, handset in zip(streams, candidates, matches, handsets, strict=True):
            known = {name: found[name] for name in own if name in found}
            stream.verdict = self._verdict(stream, known, roster, HANDSETS[handset])
            for alert in self._listed(stream.suspects, found, stream.hearing.heard, roster):
                stream.raise_once(alert)

    def screen(self, recordings: Sequence[Evidence], roster: Roster, enrolled_as: str) -> list[Alert]:
        """Compare a new enrolment with the watchlists."""
        if not roster.watchlists:
            return []
        summaries, rows = self.engine.summarise(recordings), range(len(recordings))
        shortlists = self._shortlists(roster.watched, summaries, rows, WATCHED_SHORTLIST + 1)
        watched = [[name for name in own if name != enrolled_as] for own in shortlists]
        results = zip(watched, self._match(recordings, summaries, watched, roster), recordings, strict=True)
        return list({alert.speaker: alert for result in results for alert in self._listed(*result, roster)}.values())

    @staticmethod
    def _shortlists(index: Index, summaries: Summaries, rows: Sequence[int], size: int) -> list[list[str]]:
        vectors = vectors_of(summaries.by_scorer[Embedding.kind][rows])
        return [[name for name, _ in own] for own in index.closest(vectors, size)]

    @staticmethod
    def _find_suspects(streams: Sequence[Stream], summaries: Summaries, roster: Roster) -> None:
        """Once a second. A new suspect costs a pass over all the evidence, so those of the last look have a lead."""
        many = [stream.hearing.heard for stream in streams]
        rows = [
            row
            for row, heard in enumerate(many)
            if heard.speech_s >= LEAST_SPEECH_S and not (streams[row].suspects and heard.blocks.end % BUCKET_BLOCKS)
        ]
        vectors = vectors_of(summaries.by_scorer[Embedding.kind][rows])
        for row, own in zip(rows, roster.watched.closest(vectors, 2 * WATCHED_SHORTLIST), strict=True):
            before = streams[row].suspects
            ranked = sorted((-cosine - LEAD * (name in before), name) for name, cosine in own)
            streams[row].suspects = [name for _, name in ranked[:WATCHED_SHORTLIST]]

    def _match(
        self, many: Sequence[Evidence], summaries: Summaries, names: Sequence[list[str]], roster: Roster
    ) -> list[dict[str, Match]]:
        voices = [{name: voice for name in own if (voice := roster.voice(name))} for own in names]
        before = [heard.memos for heard in many]
        for heard, own in zip(many, voices, strict=True):
            heard.memos = {voice: heard.memos[voice] for voice in own.values() if voice in heard.memos}
        if not any(voices):
            return [{} for _ in many]
        (trials,) = self.engine.compare(many, summaries, [list(own.values()) for own in voices], ["hnorm"])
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
            and name in roster.watchlists
            and self._alarms.decide(matches[name].llr, heard.speech_s, "undecided", len(roster.watchlists)) == "accept"
        ]

    def _verdict(self, stream: Stream, matches: dict[str, Match], roster: Roster, handset: str) -> Verdict:
        if not matches:
            return Verdict(stream.claim, handset=handset)
        heard = stream.hearing.heard
        name, match = max(matches.items(), key=lambda item: item[1].llr)
        same = name == stream.verdict.speaker
        before: Decision = stream.verdict.decision if same else "undecided"
        candidates = len(roster.everyone) if stream.claim is None else 1
        decision = self.thresholds.decide(match.llr, heard.speech_s, before, candidates)

        scores = {
            scorer: score for scorer, score in zip(self.engine.scorers, match.scores, strict=True) if score == score
        }
        votes = replay_votes(heard, match.voice, all_heard=match.new or not same)
        if votes >= REPLAY_VOTES:
            stream.raise_once(Alert("replay", name))
        if ("replay", name) in stream.raised:
            decision = "reject"
        elif decision == "accept":
            early = before != "accept" and suspect(heard, votes, scores)
            decision = "undecided" if early or stream.drop >= DOUBT else decision
        return Verdict(name, match.llr, decision, scores, handset)
