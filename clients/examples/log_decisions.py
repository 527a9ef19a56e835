"""Append every decision, and every call's end, to a JSON Lines file: log_decisions.py FILE"""

import json
import sys

from speakerd_client import Client

with Client() as client, open(sys.argv[1], "a", encoding="utf-8") as file:
    events = client.subscribe(catch_up=False)
    print("listening", flush=True)
    for event in events:
        if event.type in ("decision", "end"):
            print(json.dumps(vars(event)), file=file, flush=True)
