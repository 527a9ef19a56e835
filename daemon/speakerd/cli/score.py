"""`speakerd score`."""

from pathlib import Path
from typing import Literal

import click

from speakerd.cli import options
from speakerd.cli.config import CommaList, config_option


@click.command()
@click.argument("trial_dir", type=options.PATH)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", type=CommaList(click.FloatRange(0.25, 14_400)), default="3,10,30", help="Test lengths.")
@options.scorers
@click.option("--norm", type=click.Choice(["hnorm", "znorm"]), default="hnorm", help="For the scorers' columns.")
@click.option("--recogniser", is_flag=True, help="Take phones from pocketsphinx's words, not from the live tokenizer.")
@options.channel
@options.models
@options.processes
@config_option
def score(
    trial_dir: Path,
    out: Path,
    *,
    seconds: list[float],
    scorers: list[str] | None,
    norm: Literal["hnorm", "znorm"],
    recogniser: bool,
    channel: int | None,
    bundle: Path | None,
    data_dir: Path,
    processes: int,
) -> None:
    """Score the trials in TRIAL_DIR as the daemon would, and write them to OUT."""
    import numpy as np

    from speakerd.engine.fusion import weights_for
    from speakerd.engine.scorers import choose
    from speakerd_models.bundle import load_bundle
    from speakerd_models.evaluation.calibration import llrs
    from speakerd_models.evaluation.score_file import write_scores
    from speakerd_models.evaluation.scoring import Schedule, Setup, score_trials
    from speakerd_models.evaluation.trials import read_trials
    from speakerd_models.jobs import whole

    models, trials = load_bundle(bundle := options.bundle_in_use(bundle, data_dir)), read_trials(trial_dir)
    setup = Setup(bundle, choose(models, scorers or ()), processes, channel, recogniser)
    with whole(out) as partial:
        partial.touch()  # a place that cannot be written is found before the work, not after
        (looks,) = score_trials(trials, setup, [Schedule(seconds, np.ones(len(trials.rows), bool))])
        fused = {"llr": llrs(looks, weights_for(models.arrays["fusion"], setup.scorers))}
        write_scores(partial, trials, seconds, fused | {s: looks[norm][..., n] for n, s in enumerate(setup.scorers)})
    click.echo(f"wrote {looks.size} rows to {out}")
