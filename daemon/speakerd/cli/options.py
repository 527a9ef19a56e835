"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from speakerd.cli.config import CommaList, config_option
from speakerd.cli.ownership import hand_back
from speakerd_client.discovery import default_data_dir

Command = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)
OWN_BUNDLE = "bundle"  # in the data folder: where `pretrained` and `calibrate` write
SHARE = click.FloatRange(1e-6, 0.2)
RATE = click.IntRange(4_000, 384_000)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class _FalseAccept(click.ParamType[float | str]):
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        if value == "min-cost":
            return str(value)
        if not SHARE.convert(value, param, ctx) > 0:
            self.fail(f"{value} is not a number", param, ctx)
        return float(value)


def bundle_in_use(bundle: Path | None, data_dir: Path) -> Path | None:
    """None is the shipped one."""
    return bundle or (own if (own := data_dir / OWN_BUNDLE).exists() else None)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _handed_back(context: click.Context, _option: click.Parameter, folder: Path) -> Path:
    context.call_on_close(lambda: hand_back(folder))
    return folder


data_dir = click.option(
    "--data-dir",
    type=PATH,
    default=default_data_dir,
    callback=_handed_back,
    show_default="$SPEAKERD_DATA_DIR, or ~/.local/share/speakerd",
    help="Where speakers are stored.",
)
bundle = click.option(
    "--bundle", type=PATH, help="A folder of models.  [default: `bundle` in the data folder, or else the shipped one]"
)
store_key = click.option(
    "--store-key", type=PATH, envvar="SPEAKERD_STORE_KEY_FILE", help="A file with the key that encrypts the store."
)
scorers = click.option("--scorers", type=CommaList(click.STRING), help="Scorers to add to the default ones, or all.")
false_accept = click.option(
    "--false-accept",
    type=_FalseAccept(),
    help="The share of impostor calls that may ever be accepted, or min-cost.  [default: 0.01]",
)
expire_days = click.option(
    "--expire-days", type=click.FloatRange(0, 36_500, min_open=True), help="Delete a new enrolment after this long."
)
channel = click.option("--channel", type=click.IntRange(1), help="A file's channel (1 is left), or a capture's stream.")
rtp_payloads = click.option(
    "--rtp-payload", "rtp_payloads", metavar="TYPE=CODEC", multiple=True, help="Such as 96=opus or 97=L16/16000."
)
microphone = together(
    click.option("--mic", is_flag=True, help="Listen to the microphone."),
    click.option("--device", help="All or part of the microphone's name."),
)
workers = click.option(
    "--workers", type=click.IntRange(1, 256), default=1, help="Processes that score, each on one core."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")
processes = click.option("--processes", type=click.IntRange(1), default=_cores, show_default="one for each core")
models = together(bundle, data_dir)
running_daemon = together(
    click.option("--control", metavar="URL", help="The control socket of the daemon to use."),
    click.option("--key", type=PATH, envvar="SPEAKERD_KEY_FILE", help="A key file, if that socket needs one."),
    data_dir,
    config_option,
)
daemon = together(running_daemon, bundle, store_key)
