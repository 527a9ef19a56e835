"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from speakerd.cli.config import config_option
from speakerd_client.discovery import default_data_dir

Command = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)
RATE = click.IntRange(4_000, 384_000)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


data_dir = click.option(
    "--data-dir",
    type=PATH,
    default=default_data_dir,
    show_default="$SPEAKERD_DATA_DIR, or ~/.local/share/speakerd",
    help="Where speakers are stored.",
)
bundle = click.option("--bundle", type=PATH, help="A folder of models, in place of the shipped ones.")
false_accept = click.option(
    "--false-accept",
    type=click.FloatRange(1e-6, 0.2),
    help="The share of impostor calls that may ever be accepted.  [default: 0.01]",
)
channel = click.option("--channel", type=click.IntRange(1), help="A file's channel (1 is left), or a capture's stream.")
rtp_payloads = click.option(
    "--rtp-payload", "rtp_payloads", metavar="TYPE=CODEC", multiple=True, help="Such as 96=opus or 97=L16/16000."
)
microphone = together(
    click.option("--mic", is_flag=True, help="Listen to the microphone."),
    click.option("--device", help="All or part of the microphone's name."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")
processes = click.option("--processes", type=click.IntRange(1), default=_cores, show_default="one for each core")
control = click.option("--control", metavar="URL", help="The control socket of the daemon to use.")
daemon = together(control, data_dir, bundle, config_option)
