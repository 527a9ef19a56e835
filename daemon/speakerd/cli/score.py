"""`speakerd score`."""

from pathlib import Path
from typing import Literal

import click

from speakerd.cli import options
from speakerd.cli.config import CommaList, config_option
from speakerd.errors import InputError


@click.command()
@click.argument("trial_dir", type=options.PATH)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", type=CommaList(click.FloatRange(0.25, 14_400)), default="3,10,30", help="Test lengths.")
@click.option("--scorers", type=CommaList(click.STRING), default="all", help="The scorers that get a column.")
@click.option("--norm", type=click.Choice(["hnorm", "znorm"]), default="hnorm", help="For the scorers' columns.")
@options.channel
@options.bundle
@options.processes
@config_option
def score(
    trial_dir: Path,
    out: Path,
    *,
    seconds: list[float],
    scorers: list[str],
    norm: Literal["hnorm", "znorm"],
    channel: int | None,
    bundle: Path | None,
    processes: int,
) -> None:
    """Score the trials in TRIAL_DIR as the daemon would, and write them to OUT."""
    from speakerd.engine.scorers import SCORERS
    from speakerd_models.bundle import load_bundle
    from speakerd_models.evaluation.calibration import llrs
    from speakerd_models.evaluation.score_file import write_scores
    from speakerd_models.evaluation.scoring import enrolled
    from speakerd_models.evaluation.trials import read_trials
    from speakerd_models.jobs import whole

    scorers = list(SCORERS) if "all" in scorers else scorers
    if unknown := [name for name in scorers if name not in SCORERS]:
        raise InputError(f"there is no scorer {unknown[0]!r}; choose among {', '.join(SCORERS)}, or all")
    weights, trials = load_bundle(bundle).arrays["fusion"]["weights"], read_trials(trial_dir)
    with whole(out) as partial:
        partial.touch()  # a place that cannot be written is found before the work, not after
        with enrolled(trials, bundle, processes, channel) as scoring:
            looks = scoring.looks(seconds)
        write_scores(partial, trials, seconds, llrs(looks, weights), looks[norm], scorers)
    click.echo(f"wrote {looks.size} rows to {out}")
