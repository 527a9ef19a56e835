"""A verdict on an enrolment, with what would improve it."""

from collections.abc import Sequence

import numpy as np

from speakerd.engine.units import Floats

GOOD_SPEECH_S = 20
CLIPPED_LEVEL, CLIPPED_SHARE = 0.99, 0.005
QUIET_PEAK = 0.01


def assess(speech_s: float, recordings: Sequence[Floats]) -> tuple[str, list[str]]:
    advice = []
    if speech_s < GOOD_SPEECH_S:
        advice.append(f"add more speech: {GOOD_SPEECH_S} s or more gives fewer errors")
    levels = [np.abs(samples) for samples in recordings if len(samples)]
    if any(np.mean(level >= CLIPPED_LEVEL) > CLIPPED_SHARE for level in levels):
        advice.append("a recording is clipped: lower the input level")
    if any(level.max() < QUIET_PEAK for level in levels):
        advice.append("a recording is very quiet: raise the input level or move closer")
    return "fair" if advice else "good", advice
