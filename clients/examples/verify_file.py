"""Verify a 16-bit mono WAV file: verify_file.py NAME FILE"""

import sys
import wave

from speakerd_client import Client

with wave.open(sys.argv[2]) as file, Client() as client:
    stream = client.open(file.getframerate(), claim=sys.argv[1])
    stream.send(file.readframes(file.getnframes()))
    print(stream.close().decision)
