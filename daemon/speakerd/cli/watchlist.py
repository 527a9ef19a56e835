"""`speakerd watchlist`."""

from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.connect import connect

_list_and_name = options.together(click.argument("watchlist", metavar="LIST"), click.argument("name"), options.daemon)


@click.group()
def watchlist() -> None:
    """Lists of known voices. Every call and every new enrolment is compared with them."""


@watchlist.command()
@_list_and_name
def add(watchlist: str, name: str, **daemon: Any) -> None:
    """Put the enrolled speaker NAME on LIST."""
    with connect(**daemon) as client:
        client.set_listed(watchlist, name)
    click.echo(f"{name} is on the watchlist {watchlist}")


@watchlist.command()
@_list_and_name
def remove(watchlist: str, name: str, **daemon: Any) -> None:
    """Take NAME off LIST. They stay enrolled."""
    with connect(**daemon) as client:
        client.set_listed(watchlist, name, listed=False)
    click.echo(f"{name} is off the watchlist {watchlist}")


@watchlist.command("list")
@options.daemon
def list_all(**daemon: Any) -> None:
    """Print each list and each name on it."""
    with connect(**daemon) as client:
        entries = [(each, speaker["name"]) for speaker in client.speakers() for each in speaker["watchlists"]]
    for entry in sorted(entries):
        click.echo("\t".join(entry))
