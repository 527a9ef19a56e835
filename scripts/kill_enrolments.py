"""Kill a daemon with SIGKILL while it enrols, again and again, and see that nothing acknowledged is lost.

Half the kills come at a random moment, and half as soon as the store is written to. The store is encrypted.
"""

import itertools
import random
import secrets
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import click

from speakerd.bench.daemon import serving
from speakerd.ingest.files import read_audio
from speakerd.ingest.pcm import encode_s16
from speakerd.store.database import Store
from speakerd.store.file import FILE_NAME
from speakerd_client import Client, NoDaemonError, connection
from speakerd_models.demo import CLIPS

NAMES = 40  # so that many enrolments replace one that was acknowledged
connection.CONNECT_S = 0.2  # the wait for a daemon that was killed to come back


def kill(process, log, on_write):
    time.sleep(random.uniform(0.1, 1))
    written, deadline = log.stat().st_mtime_ns, time.monotonic() + 10
    while on_write and log.stat().st_mtime_ns == written and time.monotonic() < deadline:
        time.sleep(0.0005)
    time.sleep(random.uniform(0, 0.01))
    process.kill()


@click.command(help=__doc__)
@click.option("--kills", type=click.IntRange(1, 10_000), default=200)
def main(kills):
    samples, rate = read_audio(CLIPS["enrolment"])
    acknowledged, tally, numbers = {}, Counter(), itertools.count()
    with tempfile.TemporaryDirectory(prefix="speakerd-") as scratch:
        data_dir, key = Path(scratch) / "data", Path(scratch) / "store.key"
        key.write_text(secrets.token_hex(32))
        for turn in range(kills):
            with serving(data_dir, ["--store-key", str(key)]) as daemon, Client(daemon.url) as client:
                killer = threading.Thread(target=kill, args=(daemon.process, data_dir / f"{FILE_NAME}-wal", turn % 2))
                killer.start()
                with suppress(NoDaemonError):
                    for number in numbers:
                        name, sent = str(random.randrange(NAMES)), [(rate, encode_s16(samples[number:][: 15 * rate]))]
                        client.enrol(name, sent, mode="replace")
                        acknowledged[name] = sent
                        tally["acknowledged"] += 1
                killer.join()
            with closing(Store(data_dir, key)) as store:
                if whole := store.recordings(name) == sent:
                    acknowledged[name] = sent
                tally["cut off, and stored whole" if whole else "cut off, and not stored"] += 1
                stored = {speaker.name: store.recordings(speaker.name) for speaker in store.speakers()}
                tally["faults"] += stored != acknowledged or bool(store.damage())
    print(f"{kills} kills:", ", ".join(f"{name} {count}" for name, count in tally.items()))
    sys.exit(bool(tally["faults"]))


if __name__ == "__main__":
    main()
