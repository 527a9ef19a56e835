"""The figures of a report: a row for each condition, sex, system and length."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from speakerd_models.evaluation.answers import Answers
from speakerd_models.evaluation.metrics import Costs, cllr, eer, error_rates, min_dcf
from speakerd_models.evaluation.resampling import Estimate, Resampler
from speakerd_models.evaluation.score_file import WHOLE, Scores

RATIO = "llr"  # the one column that is calibrated
BOTH = "all"
HEADER = ("Sex", "System", "Seconds", "EER %", "Minimum DCF", "At threshold", "Actual DCF", "Cllr")
Thresholds = Mapping[tuple[str, float], float]  # by system and seconds


class Result(NamedTuple):
    condition: str
    sex: str
    system: str
    seconds: float
    targets: int
    impostors: int
    eer: Estimate
    min_dcf: Estimate
    min_dcf_threshold: float
    actual_dcf: Estimate | None
    cllr: Estimate | None

    def cells(self) -> list[str]:
        def shown(estimate: Estimate | None, scale: int = 1, digits: int = 3) -> str:
            return "{:.{n}f} ({:.{n}f}-{:.{n}f})".format(*np.multiply(estimate, scale), n=digits) if estimate else ""

        return [
            *(self.sex, self.system, length_of(self.seconds), shown(self.eer, 100, 1), shown(self.min_dcf)),
            *(f"{self.min_dcf_threshold:.2f}", shown(self.actual_dcf), shown(self.cllr)),
        ]


def length_of(seconds: float) -> str:
    return "whole" if seconds == WHOLE else f"{seconds:g}"


def cheapest_thresholds(answers: Answers, scores: Scores, costs: Costs) -> Thresholds:
    """Each system's threshold of least detection cost, over all of some development trials."""
    return {
        (system, seconds): min_dcf(own, answers.targets, costs).threshold
        for system, lengths in scores.items()
        for seconds, own in lengths.items()
    }


def results(answers: Answers, scores: Scores, costs: Costs, thresholds: Thresholds) -> Iterator[Result]:
    """The actual cost is at the given threshold; for `llr` without one, at the threshold that the costs imply."""
    sexes = {BOTH: np.True_} | (answers.sexes if len(answers.sexes) > 1 else {})
    for condition, mask in answers.conditions.items():
        for sex, own in sexes.items():
            if (targets := answers.targets[kept := mask & own]).all() or not targets.any():
                continue
            again, counts = Resampler(answers.speakers[:, kept], targets), (int(targets.sum()), int((~targets).sum()))
            for system, lengths in scores.items():
                for seconds, every in lengths.items():
                    x, actual = every[kept], None
                    rates, cheapest = again.rates(x), min_dcf(x, targets, costs)
                    threshold = thresholds.get((system, seconds), costs.bayes_threshold if system == RATIO else None)
                    if threshold is not None:
                        cost = costs.of(*error_rates(x, targets, np.array([threshold]))[:2]).item()
                        actual = Estimate.of(cost, again.dcfs(x, costs, threshold))
                    yield Result(
                        *(condition, sex, system, seconds, *counts),
                        Estimate.of(eer(x, targets), np.maximum(*rates).min(axis=0)),
                        Estimate.of(cheapest.cost, costs.of(*rates).min(axis=0)),
                        cheapest.threshold,
                        actual,
                        Estimate.of(cllr(x, targets), again.cllrs(x)) if system == RATIO else None,
                    )
