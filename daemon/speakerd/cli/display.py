"""Events and progress for people: redrawn in place on a terminal, plain lines when piped."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TextIO

import click

from speakerd_client import Alert, Event

COLOURS = {"accept": "green", "reject": "red", "undecided": "yellow"}
METER_CELLS, METER_LLR = 21, 8.0


class StatusLine:
    def __init__(self, file: TextIO) -> None:
        self._file, self._drawn = file, False
        self.moving = file.isatty()

    def show(self, text: str) -> None:
        click.echo(f"\r\x1b[?7l{text}\x1b[K\x1b[?7h" if self.moving else text, self._file, nl=not self.moving)
        self._drawn = self.moving

    def finish(self) -> None:
        if self._drawn:
            click.echo(file=self._file)
        self._drawn = False


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(event: Event) -> None:
    click.echo(json.dumps(asdict(event)))


def meter(llr: float | None, thresholds: dict[str, float]) -> str:
    """The ratio as a dot on a scale that has a tick at each threshold."""
    reach = max(METER_LLR, thresholds["accept"] + 2)
    cells = ["─"] * METER_CELLS
    for value, mark in ((thresholds["reject"], "┤"), (thresholds["accept"], "├"), (llr, "●")):
        if value is not None:
            cells[round((max(-1, min(1, value / reach)) + 1) / 2 * (METER_CELLS - 1))] = mark
    return "".join(cells)


def score_line(event: Event, scale: str = "") -> str:
    llr = "     -" if event.llr is None else f"{event.llr:+6.1f}"
    parts = [
        f"{event.audio_s:6.2f} s",
        scale,
        f"llr {llr}",
        click.style(f"{event.decision:9}", COLOURS[event.decision]),
    ]
    return "  ".join(part for part in (*parts, event.speaker) if part)


def alert_line(alert: Alert, problem: str | None = None) -> str:
    speaker, lists = alert.get("speaker"), ", ".join(alert.get("watchlists", ()))
    text = {
        "watchlist": f"the voice matches {speaker}, who is on the watchlist {lists}",
        "speaker_change": "another voice has taken over",
        "replay": f"this is a replay of the audio that {speaker} was enrolled with",
    }.get(alert["kind"], problem or alert["kind"])
    return f"{click.style('alert', 'red', bold=True)}: {text}"


def outcome(event: Event) -> str:
    """One sentence on how a stream ended."""
    if event.llr is None:
        cause = event.problem or ("there is nobody to compare with" if event.speech_s else "no speech was heard")
        return f"{click.style('undecided', 'yellow', bold=True)}: {cause}"
    word, claimed, identified = {
        "accept": ("accept", f"this is {event.speaker}", f"this is {event.speaker}"),
        "reject": ("reject" if event.claimed else "unknown", f"this is not {event.speaker}", "nobody enrolled matches"),
        "undecided": (
            "undecided",
            f"not sure that this is {event.speaker}",
            f"unknown; the closest is {event.speaker}",
        ),
    }[event.decision]
    evidence = f"llr {event.llr:+.1f} from {event.speech_s:.1f} s of speech"
    if event.decision == "reject" and "replay" in event.alerts:
        claimed = identified = "enrolment audio was replayed; verify with another recording"
    meaning = claimed if event.claimed else identified
    return f"{click.style(word, COLOURS[event.decision], bold=True)}: {meaning} ({evidence})"


class ScoreView:
    """One stream's events."""

    def __init__(self, thresholds: dict[str, float]) -> None:
        self._line, self._thresholds = StatusLine(sys.stdout), thresholds

    def show(self, event: Event) -> None:
        if event.type == "score":
            self._line.show(score_line(event, meter(event.llr, self._thresholds) if self._line.moving else ""))
        elif event.alert:
            self._line.finish()
            click.echo(alert_line(event.alert, event.problem))
        elif event.type == "end":
            self._line.finish()
            click.echo(outcome(event))
