"""`speakerd report`."""

import json
import math
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.config import config_option
from speakerd.cli.display import print_table

POSITIVE = click.FloatRange(0, min_open=True)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if hasattr(value, "_asdict"):
        return {key: _plain(each) for key, each in value._asdict().items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


@click.command()
@click.argument("trials", type=options.PATH)
@click.argument("scores", type=options.PATH)
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page with DET plots here.")
@click.option(
    "--development",
    type=options.PATH,
    multiple=True,
    metavar="TRIALS|SCORES",
    help="Given twice, other trials and then their scores: the actual DCF is at their threshold of least cost.",
)
@click.option("--target-prior", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=0.01)
@click.option("--miss-cost", type=POSITIVE, default=10.0)
@click.option("--false-accept-cost", type=POSITIVE, default=1.0)
@options.as_json
@config_option
def report(
    trials: Path,
    scores: Path,
    *,
    html: Path | None,
    development: tuple[Path, ...],
    target_prior: float,
    miss_cost: float,
    false_accept_cost: float,
    as_json: bool,
) -> None:
    """Give the error rates of SCORES. TRIALS is a trial folder, or a list in Kaldi's or VoxCeleb's form."""
    if len(development) not in (0, 2):
        raise click.UsageError("give --development twice: the trials, and then their scores")
    from speakerd_models.evaluation.answers import read_answers
    from speakerd_models.evaluation.metrics import Costs
    from speakerd_models.evaluation.page import method, report_page
    from speakerd_models.evaluation.results import HEADER, Thresholds, cheapest_thresholds, results
    from speakerd_models.evaluation.score_file import read_scores
    from speakerd_models.jobs import whole

    costs = Costs(target_prior, miss_cost, false_accept_cost)
    thresholds: Thresholds = {}
    if development:
        known = read_answers(development[0])
        thresholds = cheapest_thresholds(known, read_scores(development[1], known.places), costs)
    answers = read_answers(trials)
    systems = read_scores(scores, answers.places)
    rows = list(results(answers, systems, costs, thresholds))
    if html:
        with whole(html) as out:
            out.write_text(report_page(scores.name, answers, systems, rows, costs), "utf-8")
    if as_json:
        click.echo("\n".join(json.dumps(_plain(row)) for row in rows))
        return
    for condition, group in groupby(rows, lambda row: row.condition):
        own = list(group)
        click.secho(f"{condition}: {own[0].targets:,} target and {own[0].impostors:,} impostor trials", bold=True)
        print_table([HEADER, *(row.cells() for row in own)])
        click.echo()
    click.echo(method(costs))
