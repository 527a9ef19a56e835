"""`speakerd train`."""

from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.config import config_option
from speakerd.errors import InputError


@click.command()
@click.argument("source", type=options.PATH)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--transcripts", type=options.PATH, help="A table of path, start, end and text.")
@click.option("--noise", type=options.PATH, multiple=True, help="A folder of noise recordings. Repeatable.")
@click.option("--music", type=options.PATH, multiple=True, help="A folder of music. Repeatable.")
@click.option(
    "--expressive",
    type=options.PATH,
    multiple=True,
    help="Speech, given like SOURCE, in which each speaker changes their manner: for speaker change. Repeatable.",
)
@click.option(
    "--trials", type=options.PATH, multiple=True, help="A trial set of other speakers, for the fusion. Repeatable."
)
@click.option("--cohort-corpus", help="Take the voices that the bundle holds from this corpus of the manifest alone.")
@click.option("--credits", "credit", type=options.PATH, help="A text file to quote in the bundle's manifest.")
@click.option("--copies", type=click.IntRange(3), default=9, help="Simulated channels for each piece of speech.")
@click.option("--components", type=click.IntRange(8, 4096), default=512, help="Gaussians in the background model.")
@click.option("--state-components", type=click.IntRange(16, 512), default=128, help="The most for a phone's state.")
@click.option("--features", type=click.Choice([38, 44]), default=38, help="The parameters of a frame.")
@click.option(
    "--tokenizer",
    "tokenizers",
    metavar="NAME=LANGUAGES:SEX",
    multiple=True,
    help="Learn units for `ngram` on part of the manifest, as in romance=fr,it or women=:f. Repeatable.",
)
@click.option("--acoustic-steps", type=click.IntRange(1), default=4000)
@click.option("--embedding-steps", type=click.IntRange(1), default=14000)
@click.option("--work-dir", type=options.PATH, help="Where finished stages are kept.  [default: OUT.work]")
@options.processes
@config_option
def train(source: Path, out: Path, work_dir: Path | None, processes: int, **recipe: Any) -> None:
    """Train a bundle from SOURCE: a manifest, or a folder with one sub-folder for each speaker.

    After an interruption, the same command carries on where it stopped.
    """
    try:
        from speakerd_models.training.pipeline import Recipe, train_bundle
    except ModuleNotFoundError as error:
        raise InputError(
            f'training needs {error.name}: install speakerd with its extra, pip install ".[train]"'
        ) from None

    work_dir = work_dir or out.absolute().with_name(f"{out.absolute().name}.work")
    train_bundle(Recipe(source, **recipe), out, work_dir, processes)
    click.echo(f"wrote the bundle to {out}; {work_dir} can now be deleted")
