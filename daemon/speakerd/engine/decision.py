"""From a rolling log-likelihood ratio to accept, reject or undecided."""

import math
from typing import Literal, NamedTuple

import numpy as np

from speakerd.engine.units import Arrays
from speakerd.errors import InputError

Decision = Literal["accept", "reject", "undecided"]
DEFAULT_FALSE_ACCEPT = 0.01
DEFAULT_FALSE_ALARM = 0.05  # of the watchlists. It is a bound, and the rate that is seen is lower.
LEAST_COST = "min-cost"
LEAST_SPEECH_S = 1.5
REJECT_LLR = -3.0
HYSTERESIS = 1.0  # how far back the ratio must come before a decision is withdrawn


class Thresholds(NamedTuple):
    accept: float
    reject: float = REJECT_LLR

    def decide(self, llr: float, speech_s: float, before: Decision, candidates: int) -> Decision:
        """The best of many `candidates` must stand higher, so that false matches do not grow with their number."""
        llr -= math.log(candidates)
        if speech_s < LEAST_SPEECH_S:
            return "undecided"
        if llr >= self.accept - HYSTERESIS * (before == "accept"):
            return "accept"
        return "reject" if llr <= self.reject + HYSTERESIS * (before == "reject") else "undecided"


def false_accept_rate(asked: float | str | None, fusion: Arrays) -> float:
    """LEAST_COST is the rate at which the bundle's development calls had their minimum detection cost."""
    if asked != LEAST_COST:
        return float(asked or DEFAULT_FALSE_ACCEPT)
    if "least_cost_rate" not in fusion:
        raise InputError(f"--false-accept {LEAST_COST} needs a bundle that was calibrated on labelled calls")
    return float(fusion["least_cost_rate"])


def thresholds_for(false_accept: float, fusion: Arrays) -> Thresholds:
    """The thresholds at which this share of impostor calls is ever accepted.

    Below the lowest share that the bundle measured, the threshold rises by one for each factor of e.
    """
    rates, peaks = np.log(fusion["false_accept_rates"]), fusion["peak_llrs"]
    rate = math.log(false_accept)
    return Thresholds(max(float(np.interp(rate, rates, peaks) + max(0, rates[0] - rate)), HYSTERESIS))
