"""Print how often each alert is raised, rightly and wrongly, on simulated telephone calls.

MANIFEST lists recordings by speakers whom the bundle was not trained on, with the columns path, speaker and sex.
Each speaker's first recording is enrolled.
"""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soxr

from speakerd.cli import options
from speakerd.engine.change import CHANGE, DOUBT, UNFIT
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge
from speakerd.engine.one_voice import second_voice
from speakerd.engine.roster import Roster
from speakerd.engine.units import BLOCKS_PER_S, HANDSETS, NARROW_RATE, Audio
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.evaluation.cross_validation import FOLDS
from speakerd_models.evaluation.trials import read_trials
from speakerd_models.tables import read_table
from speakerd_models.training.channels import room, surround, transmit
from speakerd_models.training.codecs import round_trip
from speakerd_models.training.sounds import Sounds, unit

rng = np.random.default_rng(1)
ENROLMENT_S, CALL_S, LONG_CALL_S, REPLAY_S, TAKEOVER_S = 30, 30, 120, 10, 15
LONG_START_S = 90
FALSE_CHANGES, DOUBTED_LOOKS = 0.0125, 0.02  # the shares of calls and of looks that the two thresholds aim at
BATCH, LINES_EACH = 50, 6  # false changes are rare, so it takes many calls to count them


class Look(NamedTuple):
    audio_s: float
    accepted: bool
    drop: float
    alerts: list


def seconds(samples, length_s, start_s=0):
    return samples[round(start_s * NARROW_RATE) :][: length_s * NARROW_RATE]


def line(speech):
    handset = HANDSETS[rng.integers(len(HANDSETS) - 1)]
    return transmit(surround(speech, NARROW_RATE, Sounds(), rng), handset, rng)


def follow(engine, roster, calls):
    """Play (samples, claim) calls, and return the looks at each."""
    judge, results = Judge(engine), []
    for first in range(0, len(calls), BATCH):
        looks = {}
        for samples, claim in calls[first : first + BATCH]:
            looks[stream := engine.load(Audio(samples, NARROW_RATE))] = []
            stream.claim = claim
        while ready := [stream for stream in looks if stream.feed.ready]:
            if speaking := engine.listen(ready):
                judge.judge(speaking, roster)
            for stream in speaking:
                looks[stream].append(
                    Look(stream.audio_s, stream.verdict.decision == "accept", stream.drop, stream.alerts)
                )
                stream.alerts = []
        results += looks.values()
    return results


def named(looks, kind):
    return [alert.speaker for look in looks for alert in look.alerts if alert.kind == kind]


def share(label, flags):
    count = sum(map(bool, flags))
    print(f"{label}: {count} of {len(flags)} ({count / len(flags):.1%})", flush=True)


def delay(looks, happened, start_s=CALL_S):
    return min((look.audio_s - start_s for look in looks if look.audio_s > start_s and happened(look)), default=np.inf)


def delays(label, times):
    shares = (f"by {limit} s {np.mean(np.array(times) <= limit):.0%}" for limit in (4, 8, TAKEOVER_S))
    print(f"{label}, of {len(times)}: median {np.median(times):.1f} s", *shares, sep=", ", flush=True)


def takeover(row, rows, start_s):
    second = rng.choice(
        [r for r in rows if r["sex"] == row["sex"] and r["fold"] == row["fold"] and r["speaker"] != row["speaker"]]
    )
    start = np.resize(row["audio"], start_s * NARROW_RATE)
    return line(np.r_[unit(start), unit(seconds(second["audio"], TAKEOVER_S))]), row["speaker"]


def speaker_change(bundle, roster, rows, others):
    """The thresholds are judged as shipped, and as chosen anew without the fold of each call's first speaker."""
    long = [row for row in rows if len(row["audio"]) >= LONG_CALL_S * NARROW_RATE] * LINES_EACH
    calls = [(line(seconds(row["audio"], LONG_CALL_S)), row["speaker"] if row["other"] else "") for row in long]
    others = others * LINES_EACH
    takeovers = [takeover(row, rows, CALL_S) for row in others]
    late = long[: len(long) // 3]
    late_takeovers = [takeover(row, rows, LONG_START_S) for row in late]
    unalerted = Engine(bundle, change_drop=np.inf)
    alone = list(zip(long, follow(unalerted, roster, calls), strict=True))
    taken = {
        CALL_S: list(zip(others, follow(unalerted, roster, takeovers), strict=True)),
        LONG_START_S: list(zip(late, follow(unalerted, roster, late_takeovers), strict=True)),
    }
    share("replay, in owners' calls", [named(own, "replay") for row, own in alone if row["other"]])

    def chosen(without=None):
        kept = [[look.drop for look in own] for row, own in alone if row["fold"] != without]
        return np.quantile(list(map(max, kept)), 1 - FALSE_CHANGES), np.quantile(np.hstack(kept), 1 - DOUBTED_LOOKS)

    print("thresholds chosen on all speakers:", np.round(chosen(), 3))
    alert, doubt = zip(*map(chosen, range(FOLDS)), strict=True)
    levels = {"shipped alert": CHANGE, "shipped doubt": DOUBT, "shipped refusal to enrol": UNFIT}
    for label, by_fold in (levels | {"cross-validated alert": alert, "cross-validated doubt": doubt}).items():
        limits = np.resize(by_fold, FOLDS)
        over = [[look.drop >= limits[row["fold"]] for look in own] for row, own in alone]
        share(f"{label}: one-speaker calls", list(map(any, over)))
        share(f"{label}: their looks", np.hstack(over))
        share(f"{label}: their first {ENROLMENT_S} s", [any(own[: ENROLMENT_S * BLOCKS_PER_S]) for own in over])
        for start_s, played in taken.items():
            times = [delay(own, lambda x, least=limits[row["fold"]]: x.drop >= least, start_s) for row, own in played]
            delays(f"{label}: takeovers after {start_s} s", times)
    alerted = follow(Engine(bundle), roster, takeovers)
    accepted = [own for own in alerted if [look.accepted for look in own if look.audio_s <= CALL_S][-1]]
    delays("shipped, accept withdrawn", [delay(own, lambda look: not look.accepted) for own in accepted])
    share("shipped, accepted at the takeover's end", [own[-1].accepted for own in accepted])


def replay(engine, roster, enrolled):
    for name, path in {
        "as it is": lambda x: x,
        "through GSM": lambda x: round_trip(x, NARROW_RATE, "gsm"),
        "through Opus at 8 kbit/s": lambda x: round_trip(x, NARROW_RATE, "opus", 8_000),
        "through a room and another line": lambda x: line(room(x, NARROW_RATE, rng)),
    }.items():
        calls = [(path(seconds(samples, REPLAY_S, rng.uniform(0, 15))), claim) for claim, samples in enrolled.items()]
        replays = follow(engine, roster, calls)
        share(f"replay {name}: alerted", [named(own, "replay") for own in replays])
        share(f"replay {name}: ever accepted", [any(look.accepted for look in own) for own in replays])


def watchlist(engine, voices, others):
    calls, hits, false = [(line(seconds(row["audio"], CALL_S)), "") for row in others], [], []
    for listed in np.array_split(rng.permutation(list(voices)), 3):
        roster = Roster(voices, {name: ["list"] for name in listed})
        for row, own in zip(others, follow(engine, roster, calls), strict=True):
            if row["speaker"] in listed:
                hits.append(row["speaker"] in named(own, "watchlist"))
            else:
                false.append(named(own, "watchlist"))
    share(f"watchlist of {len(listed)}: listed callers named", hits)
    share(f"watchlist of {len(listed)}: other callers flagged", false)


def two_voices(engine, rows, others):
    """Enrolments of 30 s on one line. The second voice is of the same sex."""

    def refused(enrolments):
        return [second_voice(engine, engine.hear(Audio(line(each), NARROW_RATE) for each in own)) for own in enrolments]

    def stranger(row):
        return rng.choice([r for r in rows if r["sex"] == row["sex"] and r["speaker"] != row["speaker"]])["audio"]

    def turns(row, own_s, other_s):
        voices, starts = (unit(row["audio"]), unit(stranger(row))), range(0, ENROLMENT_S, own_s + other_s)
        return np.hstack(
            [seconds(voice, length, s) for s in starts for voice, length in zip(voices, (own_s, other_s), strict=True)]
        )

    first = {row["speaker"]: seconds(row["audio"], ENROLMENT_S) for row in rows if not row["other"]}
    for label, enrolments in {
        "one voice, one recording": ([seconds(row["audio"], ENROLMENT_S)] for row in rows),
        "one voice, two recordings": ([first[r["speaker"]], seconds(r["audio"], ENROLMENT_S)] for r in others),
        "two voices, 15 s each": ([turns(row, 15, 15)] for row in others),
        "two voices, turns of 5 s": ([turns(row, 5, 5)] for row in others),
        "two voices, two recordings": ([first[r["speaker"]], seconds(stranger(r), ENROLMENT_S)] for r in others),
    }.items():
        share(f"enrolment refused: {label}", refused(enrolments))


def real_calls(engine, trials):
    """Each enrolment of a trial set against all of its own speaker's tests. No alert or refusal is right."""
    heard = engine.hear(read_audio(trials.path(row)) for (row,) in trials.models.values())
    share("real enrolments refused", [second_voice(engine, [own]) for own in heard])
    roster = Roster({name: engine.enrol([own], least_s=0) for name, own in zip(trials.models, heard, strict=True)})
    calls = [
        (read_audio(trials.path(test)).samples, name)
        for name, (row,) in trials.models.items()
        for test in trials.tests.values()
        if test["speaker"] == row["speaker"]
    ]
    played = follow(engine, roster, calls)
    for kind in ("replay", "speaker_change"):
        share(f"real owners' calls with a {kind} alert", [named(own, kind) for own in played])
    share("real owners' calls ever accepted", [any(look.accepted for look in own) for own in played])
    share("their looks in doubt", [look.drop >= DOUBT for own in played for look in own])


@click.command(help=__doc__)
@click.argument("manifest", type=options.PATH)
@click.option("--calls", type=options.PATH, help="A trial set of real calls, on which to count false alerts too.")
@options.bundle
def main(manifest: Path, calls: Path | None, bundle: Path | None):
    engine, rows = Engine(load_bundle(bundle)), read_table(manifest, ["path", "speaker", "sex"])
    if calls:
        real_calls(engine, read_trials(calls))
    speakers, enrolled = sorted({row["speaker"] for row in rows}), {}
    for row in rows:
        row["audio"] = soxr.resample(*read_audio(manifest.parent / row["path"]), NARROW_RATE)
        row["fold"], row["other"] = speakers.index(row["speaker"]) % FOLDS, row["speaker"] in enrolled
        if not row["other"]:
            enrolled[row["speaker"]] = line(seconds(row["audio"], ENROLMENT_S))
    heard = engine.hear(Audio(samples, NARROW_RATE) for samples in enrolled.values())
    voices = {name: engine.enrol([own]) for name, own in zip(enrolled, heard, strict=True)}
    roster = Roster(voices)
    others = [row for row in rows if row["other"]]
    speaker_change(engine.bundle, roster, rows, others)
    replay(engine, roster, enrolled)
    watchlist(engine, voices, others)
    two_voices(engine, rows, others)


if __name__ == "__main__":
    main()
