"""Print how often each alert is raised, rightly and wrongly, on simulated telephone calls.

MANIFEST lists recordings by speakers whom the bundle was not trained on, with the columns path, speaker and sex.
"""

from pathlib import Path

import click
import numpy as np
import soxr

from speakerd.cli import options
from speakerd.engine.engine import Engine
from speakerd.engine.judge import Judge
from speakerd.engine.units import HANDSETS, NARROW_RATE, Audio
from speakerd.engine.voice import Roster
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.tables import read_table
from speakerd_models.training.channels import room, surround, transmit
from speakerd_models.training.codecs import round_trip
from speakerd_models.training.sounds import Sounds, unit

rng = np.random.default_rng(0)
ENROLMENT_S, CALL_S, LONG_CALL_S, REPLAY_S, TAKEOVER_S = 30, 30, 120, 10, 15
BATCH = 50


def seconds(samples, length_s, start_s=0):
    return samples[round(start_s * NARROW_RATE) :][: length_s * NARROW_RATE]


def line(speech):
    handset = HANDSETS[rng.integers(len(HANDSETS) - 1)]
    return transmit(surround(speech, NARROW_RATE, Sounds(), rng), handset, rng)


def follow(judge, engine, roster, calls):
    """Play (samples, claim) calls. For each, return its looks: (seconds, decision, alerts)."""
    results = []
    for first in range(0, len(calls), BATCH):
        looks = {}
        for samples, claim in calls[first : first + BATCH]:
            looks[stream := engine.load(Audio(samples, NARROW_RATE))] = []
            stream.claim = claim
        while ready := [stream for stream in looks if stream.feed.ready]:
            if speaking := engine.listen(ready):
                judge.judge(speaking, roster)
            for stream in speaking:
                looks[stream].append((stream.audio_s, stream.verdict.decision, stream.alerts))
                stream.alerts = []
        results += looks.values()
    return results


def raised(looks, kind):
    return [(at, alert.speaker) for at, _, alerts in looks for alert in alerts if alert.kind == kind]


def share(label, flags):
    print(
        f"{label}: {sum(map(bool, flags))} of {len(flags)} ({np.mean([bool(flag) for flag in flags]):.1%})", flush=True
    )


def delays(label, times):
    print(
        f"{label}: median {np.median(times):.1f} s",
        *(f"by {s} s {np.mean(np.array(times) <= s):.0%}" for s in (4, 8, 15)),
        sep=", ",
    )


@click.command(help=__doc__)
@click.argument("manifest", type=options.PATH)
@options.bundle
def main(manifest: Path, bundle: Path | None):
    engine = Engine(load_bundle(bundle))
    judge, rows = Judge(engine), read_table(manifest, ["path", "speaker", "sex"])
    for row in rows:
        row["audio"] = soxr.resample(*read_audio(manifest.parent / row["path"]), NARROW_RATE)
    first = {row["speaker"]: row for row in reversed(rows)}
    others = [row for row in rows if row is not first[row["speaker"]]]
    enrolled = {name: line(seconds(row["audio"], ENROLMENT_S)) for name, row in first.items()}
    heard = engine.hear(Audio(samples, NARROW_RATE) for samples in enrolled.values())
    voices = {name: engine.enrol([own]) for name, own in zip(enrolled, heard, strict=True)}
    vectors = {name: voice.vector for name, voice in voices.items()}
    roster = Roster(vectors, voices.get)

    long = [row for row in rows if len(row["audio"]) >= LONG_CALL_S * NARROW_RATE]
    calls = [
        (line(seconds(row["audio"], LONG_CALL_S)), "" if row is first[row["speaker"]] else row["speaker"])
        for row in long
    ]
    alone = follow(judge, engine, roster, calls)
    share("speaker change, in one-speaker calls", [raised(looks, "speaker_change") for looks in alone])
    own = [looks for looks, (_, claim) in zip(alone, calls, strict=True) if claim]
    share("replay, in owners' calls", [raised(looks, "replay") for looks in own])
    after = [np.array([decision == "accept" for _, decision, _ in looks]) for looks in own]
    share(
        "owners' looks not accepted after the first accept",
        np.concatenate([~a[a.argmax() :] for a in after if a.any()]),
    )

    calls = []
    for row in others:
        second = rng.choice([r for r in rows if r["sex"] == row["sex"] and r["speaker"] != row["speaker"]])
        start = np.resize(row["audio"], CALL_S * NARROW_RATE)
        calls.append((line(np.r_[unit(start), unit(seconds(second["audio"], TAKEOVER_S))]), row["speaker"]))
    taken = follow(judge, engine, roster, calls)
    times = [[at - CALL_S for at, _ in raised(looks, "speaker_change") if at > CALL_S] for looks in taken]
    delays(f"speaker change, in {len(taken)} takeovers", [min(own, default=np.inf) for own in times])
    accepted = [looks for looks in taken if [decision for at, decision, _ in looks if at <= CALL_S][-1] == "accept"]
    times = [[at - CALL_S for at, decision, _ in looks if at > CALL_S and decision != "accept"] for looks in accepted]
    delays(f"accept withdrawn, of {len(accepted)}", [min(own, default=np.inf) for own in times])
    share("accepted at the end of the takeover", [looks[-1][1] == "accept" for looks in accepted])

    for name, path in {
        "as it is": lambda x: x,
        "GSM": lambda x: round_trip(x, NARROW_RATE, "gsm"),
        "Opus at 8 kbit/s": lambda x: round_trip(x, NARROW_RATE, "opus", 8_000),
        "a room and another line": lambda x: line(room(x, NARROW_RATE, rng)),
    }.items():
        calls = [(path(seconds(samples, REPLAY_S, rng.uniform(0, 15))), claim) for claim, samples in enrolled.items()]
        replays = follow(judge, engine, roster, calls)
        share(f"replay through {name}: alerted", [raised(looks, "replay") for looks in replays])
        share(
            f"replay through {name}: ever accepted", [any(look[1] == "accept" for look in looks) for looks in replays]
        )

    calls, hits, false = [(line(seconds(row["audio"], CALL_S)), "") for row in others], [], []
    for listed in np.array_split(rng.permutation(list(voices)), 3):
        watching = Roster(vectors, voices.get, {name: ["list"] for name in listed})
        for row, looks in zip(others, follow(judge, engine, watching, calls), strict=True):
            named = [speaker for _, speaker in raised(looks, "watchlist")]
            (hits if row["speaker"] in listed else false).append(
                row["speaker"] in named if row["speaker"] in listed else named
            )
    share(f"watchlist of {len(listed)}: listed callers named", hits)
    share(f"watchlist of {len(listed)}: other callers flagged", false)


if __name__ == "__main__":
    main()
