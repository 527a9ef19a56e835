"""Copy a trial set, passing its 8 kHz tests through speakerd's RTP receiver with packets lost and reordered.

Score both sets to see what the network costs.
"""

from pathlib import Path

import click
import numpy as np
import soundfile

from speakerd.cli import options
from speakerd.engine.units import NARROW_RATE
from speakerd.ingest.capture import Flow
from speakerd.ingest.pcm import decode
from speakerd.ingest.rtp.packet import Packet, payload_types
from speakerd_models.evaluation.trials import read_trials
from speakerd_models.tables import write_table

PACKET = NARROW_RATE // 50
LINEAR = 96
JITTER_PACKETS = 3


def received(samples, loss, rng):
    flow, count = Flow("", payload_types([f"{LINEAR}=L16/{NARROW_RATE}"])), len(samples) // PACKET
    for arrival, n in enumerate(np.argsort(np.arange(count) + rng.uniform(0, JITTER_PACKETS, count)).tolist()):
        if rng.random() >= loss:
            payload = samples[n * PACKET : (n + 1) * PACKET].astype(">i2").tobytes()
            flow.sender.push(Packet(LINEAR, n, n * PACKET, 1, payload), arrival / 50)
    flow.sender.close("closed", count / 50)
    ((form, pcm),) = flow.parts
    return decode(pcm, form.encoding)


@click.command(help=__doc__)
@click.argument("trial_dir", type=options.PATH)
@click.argument("out", type=options.PATH)
@click.option("--loss", default=0.05)
def main(trial_dir: Path, out: Path, loss: float):
    trials, rng, tests = read_trials(trial_dir.resolve()), np.random.default_rng(0), {}
    out.mkdir(parents=True)
    for number, (name, row) in enumerate(trials.tests.items()):
        samples, rate = soundfile.read(trials.path(row), dtype="int16")
        if rate == NARROW_RATE:
            soundfile.write(out / f"{number}.flac", received(samples, loss, rng), rate)
            tests[name] = row | {"path": f"{number}.flac"}
    models = (row | {"path": trials.path(row)} for rows in trials.models.values() for row in rows)
    write_table(out / "enroll.tsv", models, ["model", "path"])
    write_table(out / "tests.tsv", tests.values(), ["test", "path"])
    kept = (row for row in trials.rows if row["test"] in tests)
    write_table(out / "trials.tsv", kept, ["model", "test", "target", "condition"])


if __name__ == "__main__":
    main()
