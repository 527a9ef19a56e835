"""Synthesise the clips of the demo and the tests, with Piper voices that were trained on public-domain recordings.

pip install piper-tts huggingface_hub && python scripts/make_demo_clips.py
"""

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from speakerd_models.demo import CLIPS

RATE = 16_000
PAUSE_S = 0.25
OWNER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SIMILAR = "en/en_GB/cori/high/en_GB-cori-high.onnx"
IMPOSTOR = "en/en_US/john/medium/en_US-john-medium.onnx"
ENROLMENT = (
    "This voice is made by a computer, and belongs to nobody. I am reading a few sentences so that the program can "
    "learn how I sound. The market opens early on Saturday, when the streets are still wet and the bakers have been "
    "up for hours. We usually buy apples, a jar of honey and whatever fish looks fresh. Afterwards we walk home "
    "through the park, past the old bridge, and argue about who should cook. It is a small pleasure, but I would "
    "not change it for anything."
)
CALL = (
    "Good morning, I am calling about my account. I moved house last month, and I would like to change the address. "
    "Could you also tell me when the next payment is due? Thank you very much for your help."
)


def speak(model: str, text: str) -> np.ndarray:
    hf_hub_download("rhasspy/piper-voices", f"{model}.json")
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", model))
    sentences = [soxr.resample(part.audio_float_array, part.sample_rate, RATE) for part in voice.synthesize(text)]
    return 0.5 * np.concatenate([np.pad(sentence, (round(PAUSE_S * RATE), 0)) for sentence in sentences])


if __name__ == "__main__":
    for path, model, text in [
        (CLIPS["enrolment"], OWNER, ENROLMENT),
        (CLIPS["owner"], OWNER, CALL),
        (CLIPS["impostor"], IMPOSTOR, CALL),
        (CLIPS["impostor-enrolment"], IMPOSTOR, ENROLMENT),
        (CLIPS["similar"], SIMILAR, CALL),
    ]:
        soundfile.write(path, speak(model, text), RATE, "OPUS", format="OGG")
