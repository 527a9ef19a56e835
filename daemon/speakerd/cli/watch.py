"""`speakerd watch`."""

import sys
import time
from pathlib import Path

import click

from speakerd.cli import options
from speakerd.cli.connect import connect_to_running
from speakerd.cli.display import COLOURS, alert_line, meter, outcome, print_json, score_line
from speakerd_client import Client, Event

REDRAW_S = 0.25
ENDED_SHOWN_S = 5.0
QUIET_S = 2.0  # without events, after which the daemon is asked whether it is still there


@click.command()
@options.as_json
@options.running_daemon
def watch(as_json: bool, control: str | None, key: Path | None, data_dir: Path) -> None:
    """Show every stream of the running daemon, until Ctrl-C."""
    with connect_to_running(control, data_dir, key) as client:
        if sys.stdout.isatty() and not as_json:
            _table(client)
        events = client.subscribe()
        while True:
            if received := events.receive(QUIET_S):
                _print(received, as_json)
            else:
                client.status()


def _print(event: Event, as_json: bool) -> None:
    if as_json:
        print_json(event)
    elif event.alert:
        click.echo(f"{event.stream}  {alert_line(event.alert, event.problem)}")
    elif event.type in ("start", "score", "end"):
        text = {"start": "started", "score": score_line(event), "end": f"ended, {outcome(event)}"}[event.type]
        click.echo(f"{event.stream}  {text}")


def _table(client: Client) -> None:
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    events, thresholds = client.subscribe(), client.status()["thresholds"]
    ended: dict[str, Event] = {}
    with Live(auto_refresh=False) as live:
        while True:
            ended |= {event.stream: event for event in events.waiting() if event.type == "end"}
            ended = {name: event for name, event in ended.items() if time.time() - event.time < ENDED_SHOWN_S}
            streams = sorted(client.snapshot(), key=lambda event: not event.alerts)
            table = Table("stream", "speaker", "", "llr", "decision", "speech", "handset", "alerts", box=None)
            table.caption, table.caption_justify = f"{len(streams)} live", "left"
            for column in table.columns:
                column.no_wrap = True
            for event in [*streams, *ended.values()][: max(1, live.console.height - 3)]:
                table.add_row(
                    Text(event.stream),
                    Text(event.speaker or ""),
                    meter(event.llr, thresholds),
                    "" if event.llr is None else f"{event.llr:+.1f}",
                    Text(event.decision, COLOURS[event.decision]),
                    f"{event.speech_s:.0f} s",
                    event.handset,
                    Text(" ".join(event.alerts), "red"),
                    style="dim" if event.type == "end" else None,
                )
            live.update(table, refresh=True)
            time.sleep(REDRAW_S)
