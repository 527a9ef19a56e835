"""`speakerd keys`."""

import json
import os
from pathlib import Path
from typing import Any

import click
import zmq

from speakerd.cli import options
from speakerd.cli.config import CommaList
from speakerd.cli.connect import connect
from speakerd.cli.display import print_table
from speakerd_client.keys import Keys


@click.group()
def keys() -> None:
    """CURVE keys, for programs that reach the daemon over the network."""


@keys.command()
@click.argument("name")
@click.argument("file", type=options.PATH)
@click.option(
    "--role",
    "roles",
    type=CommaList(click.Choice(["subscribe", "send", "admin"])),
    default="subscribe",
    help="Any of subscribe, send and admin.",
)
@options.daemon
def add(name: str, file: Path, roles: list[str], **daemon: Any) -> None:
    """Make a key, list it as NAME, and write it to the new FILE, which is all that its client needs."""
    public, secret = (each.decode() for each in zmq.curve_keypair())
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as out:
        try:
            with connect(**daemon) as client:
                server = client.request("grant", name=name, public=public, may=roles)["server"]
        except BaseException:
            file.unlink()
            raise
        out.write(json.dumps(Keys(public, secret, server)._asdict(), indent=2) + "\n")
    click.echo(f"wrote {file}: the key {name}, with the role {', '.join(roles)}")


@keys.command()
@click.argument("name")
@options.daemon
def revoke(name: str, **daemon: Any) -> None:
    """Shut out the key NAME, at once."""
    with connect(**daemon) as client:
        client.request("revoke", name=name)
    click.echo(f"revoked {name}")


@keys.command("list")
@options.daemon
def list_keys(**daemon: Any) -> None:
    """Print each key's name, roles and public part."""
    with connect(**daemon) as client:
        print_table([(key["name"], ",".join(key["roles"]), key["public"]) for key in client.request("keys")["keys"]])
