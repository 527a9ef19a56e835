"""`speakerd demo`."""

import tempfile
from pathlib import Path

import click

from speakerd.cli import options
from speakerd.cli.audio import from_file
from speakerd.cli.config import config_option
from speakerd.cli.connect import connect
from speakerd.cli.console import no_browser
from speakerd.cli.display import ScoreView
from speakerd.cli.enroll import describe, enrol_from
from speakerd.cli.verify import follow

OWNER = "owner"


@click.command()
@click.option("--speed", type=click.FloatRange(0.1), default=2.0, help="Times real time.")
@click.option("--web", is_flag=True, help="Open the web console, with calls running until Ctrl-C.")
@no_browser
@options.bundle
@config_option
def demo(speed: float, web: bool, no_browser: bool, bundle: Path | None) -> int:
    """Enrol a bundled voice, then stream it and an impostor through a daemon."""
    click.echo(
        "The voices are synthetic (Piper text-to-speech). Nothing is kept, and your own speakers are not touched."
    )
    if web:
        from speakerd.cli.demo_calls import run_calls

        run_calls(bundle, no_browser)
    from speakerd.ingest.files import read_audio
    from speakerd_models.demo import CLIPS

    with tempfile.TemporaryDirectory(prefix="speakerd-") as folder, connect(None, Path(folder), bundle) as client:
        click.secho("\n1. Enrolling the owner (the first run compiles for some seconds)", bold=True)
        click.echo(describe(enrol_from(client, OWNER, [from_file(read_audio(CLIPS["enrolment"]))], "new")))
        view, decisions = ScoreView(client.status()["thresholds"]), []
        for title, clip in (
            ("2. The owner says something else", "owner"),
            ("3. Someone else claims to be them", "impostor"),
        ):
            click.secho(f"\n{title}", bold=True)
            decisions.append(follow(client, from_file(read_audio(CLIPS[clip]), speed), OWNER, view.show).decision)
    click.echo("\nNext, your own voice: `speakerd enroll me --mic`, then `speakerd verify me --mic`.")
    click.echo("For fewer errors, add a pretrained model: `speakerd pretrained --help`.")
    return int(decisions != ["accept", "reject"])
