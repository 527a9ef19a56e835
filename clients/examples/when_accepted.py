"""Run a command each time NAME is accepted on any stream: when_accepted.py NAME COMMAND..."""

import subprocess
import sys

from speakerd_client import Client

with Client() as client:
    events = client.subscribe(catch_up=False)
    print("listening", flush=True)
    for event in events:
        if (event.type, event.decision, event.speaker) == ("decision", "accept", sys.argv[1]):
            subprocess.run(sys.argv[2:], check=False)
