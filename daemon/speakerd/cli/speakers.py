"""`speakerd speakers`."""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.connect import connect
from speakerd.cli.enroll import is_enrolled
from speakerd.errors import InputError
from speakerd.store.archive import Enrolment, read_archive, write_archive
from speakerd.store.records import Recording


def _when(unix_s: float | None) -> str:
    return "never" if unix_s is None else datetime.fromtimestamp(unix_s).astimezone().strftime("%Y-%m-%d %H:%M")


@click.group()
def speakers() -> None:
    """List, show, delete, export and import enrolled speakers."""


@speakers.command("list")
@options.as_json
@options.daemon
def list_speakers(as_json: bool, **daemon: Any) -> None:
    """List everyone who is enrolled."""
    with connect(**daemon) as client:
        everyone = client.speakers()
    if not everyone:
        click.echo("nobody is enrolled yet; start with `speakerd enroll NAME FILE`", err=True)
    width = max((len(speaker["name"]) for speaker in everyone), default=0)
    for speaker in everyone:
        facts = f"{speaker['speech_s']:6.1f} s of speech  {speaker['handset']:8}  {_when(speaker['updated'])}"
        click.echo(json.dumps(speaker) if as_json else f"{speaker['name']:{width}}  {facts}")


@speakers.command()
@click.argument("name")
@options.as_json
@options.daemon
def show(name: str, as_json: bool, **daemon: Any) -> None:
    """Show what is stored about NAME."""
    with connect(**daemon) as client:
        speaker = client.speaker(name)
    readable = {key: _when(speaker[key]) for key in ("created", "updated", "expires")}
    readable |= {key: f"{speaker[key]:.1f}" for key in ("audio_s", "speech_s")}
    readable["watchlists"] = ", ".join(speaker["watchlists"]) or "none"
    lines = (f"{key:12}{value}" for key, value in (speaker | readable).items())
    click.echo(json.dumps(speaker) if as_json else "\n".join(lines))


@speakers.command()
@click.argument("name")
@options.daemon
def delete(name: str, **daemon: Any) -> None:
    """Delete NAME's recordings and models."""
    with connect(**daemon) as client:
        client.delete(name)
    click.echo(f"deleted {name}")


@speakers.command()
@click.argument("file", type=options.PATH)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.daemon
def export(file: Path, names: tuple[str, ...], **daemon: Any) -> None:
    """Write the named speakers, or everyone, to a new ZIP file."""
    with connect(**daemon) as client:
        chosen = {each["name"]: each for each in [*map(client.speaker, names)] or client.speakers()}
        enrolments = (
            Enrolment(name, [Recording(*own) for own in client.recordings(name)], each["watchlists"], each["expires"])
            for name, each in chosen.items()
        )
        count = write_archive(file, enrolments)
    click.echo(f"exported {count} to {file}")


@speakers.command("import")
@click.argument("file", type=options.PATH)
@click.option("--replace", is_flag=True, help="Replace speakers who are already enrolled.")
@options.daemon
def import_speakers(file: Path, replace: bool, **daemon: Any) -> None:
    """Enrol the speakers in an exported file."""
    names = [name for name, *_ in read_archive(file)]  # a damaged file is refused before anything changes
    with connect(**daemon) as client:
        if not replace and (taken := [name for name in names if is_enrolled(client, name)]):
            raise InputError(f"{taken[0]!r} is already enrolled, so nothing was imported; --replace would replace them")
        for name, recordings, watchlists, expires in read_archive(file):
            if expires and expires <= time.time():
                click.echo(f"left out {name}, whose enrolment expired on {_when(expires)}")
                continue
            client.enrol(name, recordings, mode="replace" if replace else "new", expires=expires, force=True)
            for watchlist in watchlists:
                client.set_listed(watchlist, name)
            click.echo(f"imported {name}")
