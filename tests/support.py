"""Ways to drive speakerd that several test modules share."""

import json
import os
import struct
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import soxr

from speakerd.engine.judge import Judge
from speakerd.engine.roster import Roster
from speakerd.engine.units import Audio
from speakerd.ingest.pcm import encode_s16
from speakerd_client import Client
from speakerd_client.discovery import running_daemon
from speakerd_models.demo import CLIPS as CLIPS

COMMAND = [sys.executable, "-m", "speakerd"]
TOLERANCE = 0.05
DATA = Path(__file__).parent / "data"


def s16(audio):
    return encode_s16(audio.samples)


def at_rate(audio, rate):
    return Audio(soxr.resample(audio.samples, audio.rate, rate), rate)


def run(*arguments, env=None, timeout=300):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | (env or {}))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def until_end(subscription, streams=1):
    events = []
    while streams:
        events.append(subscription.receive(60))
        assert events[-1], "no event came"
        streams -= events[-1].type == "end"
    return events


def assert_error(result, cause):
    assert result.returncode == 2
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def on_disk(folder, pcm):
    """Whether any file in the folder holds some of this audio."""
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    pieces = (pcm[i : i + 64] for i in range(50_000, 400_000, 10_000))
    return any(piece in content for piece in pieces if len(set(piece)) > 16 for content in contents)


def http(daemon, path, token=None, body=None, **headers):
    """Return the status and the text."""
    with daemon.client() as client, closing(HTTPConnection(client.status()["http"], timeout=60)) as connection:
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def roster_of(watchlists=None, **voices):
    return Roster(voices, watchlists)


def play(engine, roster, calls, claim="owner"):
    """Feed each call, a (rate, chunks) pair, a chunk at a time and all at once. Return each one's verdicts."""
    judge = Judge(engine)
    streams = [engine.open(rate, claim) for rate, _ in calls]
    verdicts = {stream: [] for stream in streams}
    for turn in range(max(len(chunks) for _, chunks in calls) + 1):
        for stream, (_, chunks) in zip(streams, calls, strict=True):
            if turn < len(chunks):
                stream.feed.push(np.asarray(chunks[turn], np.float32))
            else:
                stream.feed.close()
        while ready := [stream for stream in streams if stream.feed.ready]:
            if speaking := engine.listen(ready):
                judge.judge(speaking, roster)
            for stream in ready:
                verdicts[stream].append(stream.verdict)
    return list(verdicts.values())


class Daemon:
    """`speakerd serve` in a process of its own."""

    def __init__(self, data_dir, *arguments, env=None):
        self.data_dir = data_dir
        data_dir.mkdir(exist_ok=True)
        self.log = data_dir.with_name(f"{data_dir.name}.log")
        with self.log.open("w") as log:
            command = [*COMMAND, "serve", "--data-dir", str(data_dir), *map(str, arguments)]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))

    def __enter__(self):
        wait_for(lambda: '"ready"' in self.log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(30)

    def token(self, name="console"):
        return (self.data_dir / f"{name}.token").read_text().strip()

    def client(self):
        return Client(running_daemon(self.data_dir))

    def run(self, *arguments):
        return run(*arguments, env={"SPEAKERD_DATA_DIR": str(self.data_dir)})


def rtp(payload, sequence_number, timestamp, payload_type=0, ssrc=1):
    return struct.pack("!BBHLL", 0x80, payload_type, sequence_number % 2**16, timestamp % 2**32, ssrc) + payload


def audiosocket_message(kind, payload):
    return struct.pack("!BH", kind, len(payload)) + payload
