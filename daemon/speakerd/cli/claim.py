"""`speakerd claim`."""

from pathlib import Path

import click

from speakerd.cli import options
from speakerd.cli.connect import connect_to_running
from speakerd.cli.display import outcome


@click.command()
@click.argument("stream")
@click.argument("name", required=False)
@options.running_daemon
def claim(stream: str, name: str | None, control: str | None, key: Path | None, data_dir: Path) -> None:
    """Say that STREAM, live or about to start, claims to be NAME. Without NAME, compare it with everyone."""
    with connect_to_running(control, data_dir, key) as client:
        event = client.claim(stream, name)
    click.echo(outcome(event) if event else f"the claim is kept until {stream} starts")
