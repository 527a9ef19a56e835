"""`speakerd audit`."""

import json
from datetime import datetime
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.connect import connect


def _line(entry: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(entry["time"]).astimezone().isoformat(" ", "seconds")
    rest = {key: round(value, 2) if isinstance(value, float) else value for key, value in list(entry.items())[4:]}
    facts = " ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in rest.items())
    return f"{when}  {entry['action']:9} {entry['speaker'] or '-'}  {facts}"


@click.command()
@click.argument("name", required=False)
@click.option("--since", type=click.DateTime(), help="A local date, or date and time.")
@options.as_json
@options.daemon
def audit(name: str | None, since: datetime | None, as_json: bool, **daemon: Any) -> None:
    """Print the audit trail, oldest first: all of it, or what concerns the speaker NAME."""
    after = 0
    with connect(**daemon) as client:
        while entries := client.request("audit", after=after, name=name, since=since.timestamp() if since else 0)[
            "entries"
        ]:
            click.echo("\n".join(map(json.dumps if as_json else _line, entries)))
            after = entries[-1]["id"]
