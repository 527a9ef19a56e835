"""Verify an audio file: verify_file.py NAME FILE"""

import sys

from speakerd_client import Client

with Client() as client:
    print(client.verify_file(sys.argv[1], sys.argv[2]).decision)
