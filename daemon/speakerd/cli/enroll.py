"""`speakerd enroll`."""

import json
import math
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.audio import Source, from_file, from_microphone, read
from speakerd.cli.connect import connect
from speakerd.cli.display import StatusLine, alert_line
from speakerd.errors import InputError
from speakerd_client import AudioStream, Client, DaemonError
from speakerd_client.client import Mode

PLAIN_PROGRESS_S = 5  # of speech between lines, when piped
LEVEL_CELLS, QUIETEST_DB = 12, -60
PROMPT = """Speak in your usual voice until the count is reached. Say anything, or read this:

  When I was small, our kitchen window looked over a yard with three pear trees and a shed
  that leaned a bit more each year. On Thursdays a van brought fish, cheese and vegetables,
  and the driver would always joke about the weather. I usually walked to school along the
  river, which took just half an hour unless the bridge was shut. Now I measure a good
  journey by how much of it I can enjoy without thinking of the time.
"""


def _level(peak: float) -> str:
    cells = round(LEVEL_CELLS * min(1, max(0, 1 - 20 * math.log10(peak + 1e-9) / QUIETEST_DB)))
    return f"level [{'#' * cells:{LEVEL_CELLS}}]"


def _close(stream: AudioStream) -> None:
    with suppress(DaemonError):  # the enrolment's own result or error is what matters
        stream.close()


def enrol_from(
    client: Client, name: str, sources: Iterable[Source], mode: Mode, wanted_s: float | None = None, **terms: Any
) -> dict[str, Any]:
    """Stream each source, showing the speech found so far, until it ends or `wanted_s` is reached."""
    line, streams, speech_s, shown_s = StatusLine(sys.stderr), [], 0.0, 0.0
    with ExitStack() as stack:
        stack.callback(line.finish)
        for source in sources:
            stream, before_s = client.open(source.rate, encoding="f32", record=True), speech_s
            streams.append(stream)
            stack.callback(_close, stream)
            for chunk in source.chunks:
                stream.send(chunk.tobytes())
                speech_s = before_s + stream.sync().speech_s
                text = f"speech {speech_s:5.1f} s" + (f" of {wanted_s:g}" if wanted_s else "")
                if line.moving:
                    line.show(f"{text}  {_level(float(abs(chunk).max(initial=0)))}" if wanted_s else text)
                elif speech_s >= shown_s + PLAIN_PROGRESS_S:
                    line.show(text)
                    shown_s = speech_s
                if wanted_s and speech_s >= wanted_s:
                    break
        return client.enrol(name, streams=[stream.id for stream in streams], mode=mode, **terms)


def describe(reply: dict[str, Any]) -> str:
    speaker = reply["speaker"]
    count = f"{speaker['recordings']} recording{'s' * (speaker['recordings'] != 1)}"
    summary = (
        f"enrolled {speaker['name']}: {speaker['speech_s']:.1f} s of speech in {count}, quality {reply['quality']}"
    )
    return "\n  ".join([summary, *reply["advice"], *map(alert_line, reply["alerts"])])


@click.command()
@click.argument("name")
@click.argument("files", type=options.PATH, nargs=-1, metavar="[FILE]...")
@options.channel
@options.microphone
@click.option("--call", metavar="STREAM", help="Enrol from what is said next on a live stream.")
@click.option("--speech-s", type=click.FloatRange(8, 120), default=20.0, help="Speech to record from --mic or --call.")
@click.option("--add", is_flag=True, help="Add to the speaker's recordings.")
@click.option("--replace", is_flag=True, help="Replace the speaker's recordings.")
@click.option("--force", is_flag=True, help="Enrol even if the audio seems to hold two voices, or little speech.")
@options.expire_days
@options.as_json
@options.daemon
def enroll(
    name: str,
    files: tuple[Path, ...],
    *,
    channel: int | None,
    mic: bool,
    device: str | None,
    call: str | None,
    speech_s: float,
    add: bool,
    replace: bool,
    force: bool,
    expire_days: float | None,
    as_json: bool,
    **daemon: Any,
) -> None:
    """Enrol a speaker from recordings of them alone, from the microphone, or from a live call."""
    if bool(files) + mic + bool(call) != 1:
        raise click.UsageError("give either files, --mic or --call")
    if add and replace:
        raise click.UsageError("give either --add or --replace")
    from speakerd.service.settings import DAY_S, LONGEST_ENROLMENT_S

    mode: Mode = "add" if add else "replace" if replace else "new"
    terms: dict[str, Any] = {"force": force, "expires": expire_days and time.time() + expire_days * DAY_S}
    sources = [from_file(read(path, channel, longest_s=LONGEST_ENROLMENT_S)) for path in files]
    with connect(**daemon) as client:
        if mode == "new" and is_enrolled(client, name):
            raise InputError(f"{name!r} is already enrolled; use --add or --replace")
        if mic:
            sources = [from_microphone(device, min(4 * speech_s, LONGEST_ENROLMENT_S - 10), PROMPT)]
        if call:
            reply = client.enrol_from_call(name, call, speech_s, mode, **terms)
        else:
            reply = enrol_from(client, name, sources, mode, speech_s if mic else None, **terms)
    click.echo(json.dumps(reply) if as_json else describe(reply))


def is_enrolled(client: Client, name: str) -> bool:
    with suppress(DaemonError):
        return bool(client.speaker(name))
    return False
