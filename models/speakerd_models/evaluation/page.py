"""A report as one HTML page that needs no other file."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

from speakerd_models.evaluation.answers import Answers
from speakerd_models.evaluation.det import det_svg
from speakerd_models.evaluation.metrics import Costs
from speakerd_models.evaluation.results import HEADER, Result, length_of
from speakerd_models.evaluation.score_file import WHOLE, Scores

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
svg { max-width: 100%; height: auto }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .8rem; text-align: left; border-bottom: 1px solid #e2e6ec }
"""


def method(costs: Costs) -> str:
    return (
        "In brackets are 95% confidence intervals, from resampling speakers. DCF is normalised, with a target prior of "
        f"{costs.target_prior:g} and costs of {costs.miss:g} for a miss and {costs.false_accept:g} for a false accept."
    )


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def report_page(title: str, answers: Answers, scores: Scores, rows: Sequence[Result], costs: Costs) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1><p>{method(costs)}</p>",
    ]
    for condition, group in groupby(rows, lambda row: row.condition):
        own, kept = list(group), answers.conditions[condition]
        panels = {
            length_of(seconds) + " s" * (seconds != WHOLE): {
                system: (lengths[seconds][kept], answers.targets[kept]) for system, lengths in scores.items()
            }
            for seconds in dict.fromkeys(row.seconds for row in own)
        }
        parts += [
            f"<h2>{escape(condition)}</h2><p>{own[0].targets:,} target and {own[0].impostors:,} impostor trials</p>",
            det_svg(panels),
            "<div><table>" + _row("th", HEADER) + "\n".join(_row("td", row.cells()) for row in own) + "</table></div>",
        ]
    return "\n".join(parts) + "</html>\n"
