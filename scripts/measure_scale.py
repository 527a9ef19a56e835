"""Run the same calls against stores of several sizes, and beside enrolments.

Each FILE is a caller, as for `speakerd bench`.
The other speakers are made up, with embeddings drawn like the bundle's cohort. The first 10,000 have copies of the
callers' models, which take some GB of disk. None has audio.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click
import numpy as np

from speakerd.bench import load, search
from speakerd.bench.callers import read_callers
from speakerd.bench.daemon import serving
from speakerd.cli import options
from speakerd.engine.scorers.vectors import unit_rows
from speakerd.ingest.pcm import encode_s16
from speakerd.store.file import FILE_NAME, connect
from speakerd_client import Client
from speakerd_client.discovery import running_daemon
from speakerd_models.bundle import load_bundle

CALLS, CALL_S, WITH_MODELS, ENROLMENTS = 100, 20, 10_000, 6


def fill(site, numbers):
    cohort = unit_rows(load_bundle().arrays["embedding"]["cohort"].astype(np.float32))
    vectors = unit_rows(
        np.random.default_rng(numbers.start).multivariate_normal(cohort.mean(axis=0), np.cov(cohort.T), len(numbers))
    )
    with closing(connect(site.data_dir / FILE_NAME, None)) as db, db:
        real = db.execute("SELECT engine, models FROM voices WHERE name LIKE 'caller%'").fetchall()
        db.execute("BEGIN")
        for number, vector in zip(numbers, vectors.astype(np.float32), strict=True):
            name, (engine, models) = f"other {number}", real[number % len(real)]
            db.execute("INSERT INTO speakers VALUES (?, 0, 0, 0, 30, 25, 'electret', NULL)", (name,))
            db.execute("INSERT INTO voices VALUES (?, ?, ?)", (name, engine, models * (number < WITH_MODELS)))
            db.execute("INSERT INTO vectors VALUES (?, ?, ?)", (name, engine, vector.tobytes()))


def execute(site, statement):
    with closing(connect(site.data_dir / FILE_NAME, None)) as db:
        db.execute(statement)


def report(site, label, claimed=True):
    with serving(site.data_dir) as daemon, Client(daemon.url) as client:
        times = []
        for name in site.callers:
            stream, started = client.open(8_000), time.monotonic()
            client.claim(stream.id, name)
            times.append(time.monotonic() - started)
    line = search.line("rtp", load.run(site, "rtp", CALLS, CALL_S, claimed))
    print(f"{line}   {label}; a claim takes {1000 * np.median(times):.1f} ms", flush=True)


def while_enrolling(site, calls):
    def enrol():
        pcm = encode_s16(np.resize(site.callers["caller 0"], 30 * 8_000))
        with Client(wait_for_daemon()) as client:
            while client.status()["streams"] < calls:
                time.sleep(0.1)
            for _ in range(ENROLMENTS):
                time.sleep(1)
                started = time.monotonic()
                client.enrol("guest", [(8_000, pcm)], mode="replace", force=True)
                yield time.monotonic() - started

    def wait_for_daemon():
        while not (url := running_daemon(site.data_dir)):
            time.sleep(0.1)
        return url

    print(search.line("rtp", load.run(site, "rtp", calls, CALL_S)), "  no enrolment")
    with ThreadPoolExecutor(1) as thread:
        times, line = thread.submit(list, enrol()), search.line("rtp", load.run(site, "rtp", calls, CALL_S))
    print(f"{line}   {ENROLMENTS} enrolments of 30 s, which took {np.round(times.result(), 2)} s", flush=True)


@click.command(help=__doc__)
@click.argument("files", type=options.PATH, nargs=-1)
@click.option("--busy-calls", default=290, help="The load beside which speakers are enrolled.")
def main(files, busy_calls):
    print(search.HEADER)
    with tempfile.TemporaryDirectory(prefix="speakerd-") as folder:
        site = load.enrol(Path(folder), read_callers(files))
        while_enrolling(site, busy_calls)
        fill(site, range(len(site.callers), 100))
        report(site, "100 enrolled")
        fill(site, range(100, WITH_MODELS))
        report(site, f"no claim, {WITH_MODELS:,} enrolled", claimed=False)
        execute(site, "INSERT INTO watchlists SELECT name, 'list' FROM speakers")
        report(site, f"a watchlist of {WITH_MODELS:,}")
        execute(site, "DELETE FROM watchlists")
        fill(site, range(WITH_MODELS, 100_000))
        report(site, "100,000 enrolled")


if __name__ == "__main__":
    main()
