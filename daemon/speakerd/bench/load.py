"""One run: a daemon on one core, a number of real-time calls, and a subscriber in another process."""

import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from speakerd.bench.routes import PACKET_S, dial, payloads
from speakerd.engine.units import BLOCKS_PER_S, Floats
from speakerd.errors import InputError
from speakerd_client import Client
from speakerd_client.discovery import running_daemon

SLOTS = 4  # the calls' packets are spread over this many moments in each packet time
STAGGER_PACKETS = 25  # and their starts over this many packets, so that their blocks do not all end together
LEAD_S = 1.0
QUIET_S = 2.0


class Result(NamedTuple):
    calls: int
    cpu: float  # the share of one core
    latencies_ms: Floats
    lost_events: int
    heard: float  # the share of the audio sent that was scored
    idle_mb: float
    loaded_mb: float


@contextmanager
def _daemon(data_dir: Path, options: Sequence[str]) -> Iterator[tuple[str, psutil.Process]]:
    """Where the system allows it, the daemon gets the first core to itself and this process the others."""
    listeners = [part for name in ("rtp", "audiosocket", "http") for part in (f"--{name}", "127.0.0.1:0")]
    command = [sys.executable, "-m", "speakerd", "serve", "--data-dir", str(data_dir), "--log-level", "error"]
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) > 1:
        os.sched_setaffinity(0, cores[:1])
    environment = {name: value for name, value in os.environ.items() if name != "SPEAKERD_CONFIG"}
    with subprocess.Popen([*command, *listeners, "--max-streams", "100000", *options], env=environment) as process:
        try:
            if len(cores) > 1:
                os.sched_setaffinity(0, cores[1:])
            while not (url := running_daemon(data_dir)):
                if process.poll() is not None:
                    raise InputError("the daemon did not start")
                time.sleep(0.05)
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()
            if len(cores) > 1:
                os.sched_setaffinity(0, cores)


def enrol(data_dir: Path, options: Sequence[str], recordings: Sequence[bytes], rate: int) -> list[str]:
    with _daemon(data_dir, options) as (url, _), Client(url) as client:
        return [client.enrol(f"caller {n}", [(rate, pcm)])["speaker"]["name"] for n, pcm in enumerate(recordings)]


def _subscribe(url: str, until: float) -> tuple[list[tuple[str, float, float]], int]:
    """Each score's stream, audio clock and time of arrival; and the number of events lost."""
    with Client(url) as client:
        events, scores = client.subscribe(), []
        while (event := events.receive(QUIET_S)) or time.time() < until:
            if event and event.type == "score":
                scores.append((event.stream, event.audio_s, time.time()))
        return scores, events.lost


def run(
    data_dir: Path, options: Sequence[str], route: str, callers: dict[str, Floats], count: int, seconds: float
) -> Result:
    """Each call claims to be its caller, and plays their speech round and round from a place of its own."""
    packets = {name: payloads(speech, route) for name, speech in callers.items()}
    names = [list(callers)[n % len(callers)] for n in range(count)]
    with (
        _daemon(data_dir, options) as (url, process),
        Client(url) as client,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as subscriber,
    ):
        subscriber.submit(_subscribe, url, 0).result()  # its start-up is over before the calls begin
        idle_mb = process.memory_info().rss / 1e6
        calls = dial(route, client, data_dir, names)
        start = time.time() + LEAD_S
        subscription = subscriber.submit(_subscribe, url, start + seconds)
        delays = [n // SLOTS % STAGGER_PACKETS for n in range(count)]
        plan = [
            (call.send, packets[name], 37 * n, delays[n])
            for n, (call, name) in enumerate(zip(calls, names, strict=True))
        ]
        total, cpu_s = round(seconds / PACKET_S), sum(process.cpu_times()[:2])
        for step in range((total + STAGGER_PACKETS) * SLOTS):
            time.sleep(max(0, start + step * PACKET_S / SLOTS - time.time()))
            for send, own, first, delay in plan[step % SLOTS :: SLOTS]:
                if 0 <= (number := step // SLOTS - delay) < total:
                    send(number, own[(first + number) % len(own)])
        loaded_mb = process.memory_info().rss / 1e6
        heard_s = sum(client.end(call.stream).audio_s for call in calls)
        cpu = (sum(process.cpu_times()[:2]) - cpu_s) / seconds
        scores, lost = subscription.result()

    begun = {call.stream: start + (delays[n] + n % SLOTS / SLOTS) * PACKET_S for n, call in enumerate(calls)}
    latencies = [
        arrived - begun[stream] - (math.ceil(audio_s / PACKET_S - 1e-6) - 1) * PACKET_S
        for stream, audio_s, arrived in scores
        if audio_s * BLOCKS_PER_S % 1 == 0
    ]
    if not latencies:
        raise InputError("no speech was found in the calls")
    return Result(
        count, cpu, 1000 * np.array(latencies), lost, heard_s / (count * total * PACKET_S), idle_mb, loaded_mb
    )
