"""Each example, as a program beside a real daemon."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import CLIPS, json_lines, wait_for

EXAMPLES = Path(__file__).parents[1] / "clients/examples"


@pytest.fixture(autouse=True)
def _use_the_daemon(daemon, data_dir, monkeypatch):
    monkeypatch.setitem(os.environ, "SPEAKERD_DATA_DIR", str(daemon.data_dir))


@contextmanager
def listening(*command):
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE) as listener:
        try:
            assert listener.stdout.readline() == "listening\n"
            yield listener
        finally:
            listener.terminate()


def test_one_example_verifies_a_file_one_acts_on_it_and_one_logs_it(tmp_path):
    with (
        listening(sys.executable, EXAMPLES / "when_accepted.py", "owner", "touch", tmp_path / "opened"),
        listening(sys.executable, EXAMPLES / "log_decisions.py", log := tmp_path / "decisions.jsonl"),
    ):
        verify = [sys.executable, EXAMPLES / "verify_file.py", "owner", CLIPS["owner"]]
        assert subprocess.check_output(verify) == b"accept\n"
        wait_for(lambda: (tmp_path / "opened").exists() and log.read_text().count("\n") == 2)
    assert [(line["type"], line["decision"]) for line in json_lines(log.read_text())] == [
        ("decision", "accept"),
        ("end", "accept"),
    ]


def test_alerts_reach_a_webhook(client):
    posted = queue.Queue()

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with listening(sys.executable, EXAMPLES / "post_alerts.py", f"http://127.0.0.1:{server.server_port}/"):
            end = client.verify_file("owner", CLIPS["enrolment"])
            alert = posted.get(timeout=30)
    assert (alert["stream"], alert["alert"]["kind"]) == (end.stream, "replay")


@pytest.mark.skipif(not (EXAMPLES / "node/node_modules").is_dir(), reason="npm install was not run in its folder")
def test_the_node_subscriber_prints_decisions(client):
    with listening(shutil.which("node"), EXAMPLES / "node/subscribe.js", client.status()["control"]) as node:
        end = client.verify_file("owner", CLIPS["owner"])
        first, last = (json.loads(node.stdout.readline()) for _ in range(2))
    assert (first["type"], first["decision"], last["type"], last["llr"]) == ("decision", "accept", "end", end.llr)
