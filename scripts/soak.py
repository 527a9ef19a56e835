"""Run a daemon on loopback under calls that come and go by every route, with garbage, enrolments and reloads.

Each FILE is a caller, as for `speakerd bench`. Exits with 1 if an event or a call was lost, or anything grew.
"""

import itertools
import multiprocessing
import random
import secrets
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import click
import msgpack
import numpy as np
import zmq

from speakerd.bench.callers import read_callers
from speakerd.bench.daemon import serving
from speakerd.bench.load import enrol
from speakerd.bench.routes import PACKET_S, dial, payloads
from speakerd.cli import options
from speakerd.cli.bench import ROUTES
from speakerd.engine.units import NARROW_RATE
from speakerd.ingest.addresses import Address
from speakerd.ingest.pcm import encode_s16
from speakerd.service.sockets import allow_many_sockets
from speakerd_client import Client, DaemonError
from speakerd_models.bundle import SHIPPED, load_bundle, save_bundle

CALL_S, RAMP_S, DRAIN_S = (10, 70), 10, 5
GARBAGE_EVERY_S, ENROL_EVERY_S, RELOAD_EVERY_S, NEW_BUNDLE_EVERY = 0.05, 10, 60, 7
STRAY = "stray"  # the start of the ids of streams that are meant to fail
MOST_GROWTH = 1.05


def call(url, until, site, route, count):
    """Keep `count` lines busy."""
    packets, tally, start = {name: payloads(own, route) for name, own in site.callers.items()}, Counter(), time.time()
    with Client(url) as client:
        connect, lines = dial(route, client, site.data_dir), []
        next_calls = [round(random.uniform(0, RAMP_S) / PACKET_S) for _ in range(count)]
        for step in range(round((until - start) / PACKET_S)):
            time.sleep(max(0, start + step * PACKET_S - time.time()))
            if step in next_calls:
                for ended in [line for line in lines if line[3] == step]:
                    lines.remove(ended)
                    ended[0].hang_up()
                for n in [n for n, due in enumerate(next_calls) if due == step]:
                    name, next_calls[n] = random.choice(list(packets)), step + round(random.uniform(*CALL_S) / PACKET_S)
                    with suppress(DaemonError):  # the subscriber counts refusals
                        lines.append((connect(name), packets[name], step, next_calls[n]))
                        tally[f"calls by {route}"] += 1
            for line, own, first, _ in lines:
                with suppress(OSError):
                    line.send(step - first, own[step % len(own)])
        for line in lines:
            line[0].hang_up()
    return tally


def litter(url, until):
    """Noise on every listener, samples that are not numbers, senders that stall and a subscriber that never reads."""
    tally, stalled = Counter(), []
    with Client(url) as client, zmq.Context() as context:
        status, _never_read = client.status(), client.subscribe()
        dealers = {name: context.socket(zmq.DEALER) for name in ("control", "audio")}
        for name, dealer in dealers.items():
            dealer.connect(status[name])
        kinds = ("rtp", "audiosocket", "http", "control", "audio", "events", "samples")
        while time.time() < until:
            time.sleep(GARBAGE_EVERY_S)
            kind, noise = random.choice(kinds), random.randbytes(random.choice((1, 12, 200, 8_000)))
            tally[f"garbage on {kind}"] += 1
            if kind == "samples":
                with suppress(DaemonError):
                    stream = client.open(NARROW_RATE, "caller 0", stream=STRAY + secrets.token_hex(6), encoding="f32")
                    stream.send(np.full(1_000, np.nan, np.float32).tobytes() + noise)
                    stream.close()
            elif kind in dealers and random.random() < 0.8:
                wrong = msgpack.packb({"op": random.choice(["open", "enrol", "claim"]), "name": noise, "rate": -1})
                dealers[kind].send_multipart(random.choice([[noise], [wrong], [noise, noise]]))
                while dealers[kind].poll(0):
                    dealers[kind].recv_multipart()
            else:
                local = status[kind].startswith("ipc://")
                family, place = (
                    (socket.AF_UNIX, status[kind][6:]) if local else (socket.AF_INET, Address.parse(status[kind]))
                )
                stalled.append(
                    sender := socket.socket(family, socket.SOCK_DGRAM if kind == "rtp" else socket.SOCK_STREAM)
                )
                with suppress(OSError):
                    sender.connect(place)
                    sender.send(
                        random.choice([b"", b"\x80\x00", b"\x01\x00\x10", b"GET / HTTP/1.1\r\n"]) + noise[:4_000]
                    )
                if len(stalled) > 20:
                    stalled.pop(0).close()
        context.destroy(0)
    return tally


def administer(url, until, site, config, bundles):
    tally, start = Counter(), time.time()
    with Client(url) as client:
        for turn in range(1, int((until - start) / ENROL_EVERY_S)):
            time.sleep(max(0, start + turn * ENROL_EVERY_S - time.time()))
            speech = random.choice(list(site.callers.values()))[: 30 * NARROW_RATE]
            client.enrol(guest := f"guest {turn % 5}", [(NARROW_RATE, encode_s16(speech))], mode="replace", force=True)
            tally["enrolments"] += 1
            if turn % 3 == 0:
                client.delete(guest)
            if turn * ENROL_EVERY_S % RELOAD_EVERY_S == 0:
                tally["reloads"] += 1
                tally["reloads with a new bundle"] += tally["reloads"] % NEW_BUNDLE_EVERY == 0
                bundle = bundles[tally["reloads with a new bundle"] % 2]
                config.write_text(f"bundle = '{bundle}'\nfalse_accept = {random.choice([0.005, 0.01])}\n")
                client.request("reload")
    return tally


def subscribe(url, until):
    tally = Counter()
    with Client(url) as client:
        events = client.subscribe()
        while (event := events.receive(1)) or time.time() < until + DRAIN_S:
            if event and not event.stream.startswith(STRAY):
                tally[f"end events: {event.reason}" if event.type == "end" else f"{event.type} events"] += 1
        tally["events lost"] = events.lost
    return tally


def watch(daemon, until, every_s):
    """Print and return the memory and the open files, now and then."""
    samples, start, cpu_s = [], time.time(), daemon.cpu_s()
    print("minute   streams   CPU   memory MB   open files")
    with Client(daemon.url) as client:
        for turn in itertools.takewhile(lambda n: start + n * every_s < until - 1, itertools.count(1)):
            time.sleep(max(0, start + turn * every_s - time.time()))
            samples.append((daemon.memory_mb(), daemon.open_files()))
            cpu, cpu_s = (daemon.cpu_s() - cpu_s) / every_s, daemon.cpu_s()
            streams, (memory_mb, files) = client.status()["streams"], samples[-1]
            print(f"{turn * every_s / 60:6.1f}{streams:10}{cpu:6.0%}{memory_mb:12.0f}{files:13}", flush=True)
    return np.array(samples)


@click.command(help=__doc__)
@click.argument("files", type=options.PATH, nargs=-1)
@click.option("--calls", type=click.IntRange(4, 2_000), required=True, help="At a time.")
@click.option("--minutes", type=click.FloatRange(0.5, 1_440), default=30.0)
def main(files, calls, minutes):
    allow_many_sockets()
    with tempfile.TemporaryDirectory(prefix="speakerd-") as scratch:
        config, key, other = (Path(scratch) / name for name in ("speakerd.toml", "store.key", "other"))
        config.touch()
        key.write_text(secrets.token_hex(32))
        bundle = load_bundle()
        bundle.arrays["embedding"]["cohort"] = bundle.arrays["embedding"]["cohort"][::-1]  # for another hash
        save_bundle(bundle, other, {}, [])
        given = ["--config", str(config), "--store-key", str(key), "--rtp-idle-s", "1"]
        site = enrol(Path(scratch) / "data", read_callers(files), given)
        jobs = [(subscribe,), (litter,), (administer, site, config, (SHIPPED, other))]
        jobs += [(call, site, route, calls // len(ROUTES)) for route in ROUTES]
        with (
            serving(site.data_dir, given) as daemon,
            ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool,
        ):
            list(pool.map(time.sleep, [2] * len(jobs)))  # all have started before any calls
            until, idle_files = time.time() + 60 * minutes, daemon.open_files()
            running = [pool.submit(work, daemon.url, until, *rest) for work, *rest in jobs]
            samples, tally = watch(daemon, until, 2 * minutes), Counter()
            for each in running:
                tally.update(each.result())
            left_files = daemon.open_files()

    print(*(f"{name}: {count:,}" for name, count in sorted(tally.items())), sep="\n")
    middle, last = (part.mean(axis=0) for part in np.array_split(samples, 3)[1:])
    print("memory in MB and open files, in the middle third:", middle.round(), "and in the last:", last.round())
    print(f"open files before any call: {idle_files}; after the last: {left_files}")
    ended = tally["end events: closed"] + tally["end events: idle"]
    cut = sum(tally[f"end events: {reason}"] for reason in ("error", "overrun", "overload"))
    sys.exit(bool(tally["events lost"] or cut or ended != tally["start events"] or (last > MOST_GROWTH * middle).any()))


if __name__ == "__main__":
    main()
