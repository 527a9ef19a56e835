"""`speakerd verify` and `speakerd identify`."""

import math
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.audio import Source, from_file, from_microphone, from_standard_input, one_of, read
from speakerd.cli.connect import connect
from speakerd.cli.display import ScoreView, print_json
from speakerd.errors import InputError
from speakerd_client import Client, DaemonError, Event

EXIT_CODES = {"accept": 0, "reject": 1, "undecided": 3}
FIRM_REJECT_S = 5.0  # of speech; an owner's first words can score low
LAST_EVENTS_S = 5.0


def firm(event: Event) -> bool:
    return event.decision == "accept" or (event.decision == "reject" and event.speech_s >= FIRM_REJECT_S)


def follow(
    client: Client,
    source: Source,
    claim: str | None,
    show: Callable[[Event], None],
    until: Callable[[Event], bool] = lambda _event: False,
    forget_after_s: float | None = None,
) -> Event:
    """Stream audio, show its events as they come, and return the last."""
    name = uuid.uuid4().hex[:12]
    with closing(client.subscribe(name)) as events:
        stream = client.open(
            source.rate, claim, stream=name, encoding="f32", identify=claim is None, forget_after_s=forget_after_s
        )
        try:
            for chunk in source.chunks:
                stream.send(chunk.tobytes())
                state = stream.sync()
                for event in events.waiting():
                    show(event)
                if until(state):
                    break
        finally:
            end = stream.close()
            while (last := events.receive(LAST_EVENTS_S)) and last.type != "end":
                show(last)
            show(end)
    if end.reason != "closed":
        raise DaemonError(f"the daemon ended the stream: {end.reason}")
    return end


def _run(
    claim: str | None,
    file: Path | None,
    *,
    channel: int | None,
    rtp_payloads: tuple[str, ...],
    rate: int | None,
    encoding: Any,
    mic: bool,
    device: str | None,
    mic_seconds: float,
    keep_listening: bool,
    as_json: bool,
    **daemon: Any,
) -> int:
    one_of(file is not None, mic)
    from speakerd.ingest.microphone import FORGET_AFTER_S

    recorded = None
    if file:
        recorded = (
            from_standard_input(rate, encoding) if str(file) == "-" else from_file(read(file, channel, rtp_payloads))
        )
    with connect(**daemon) as client:
        status = client.status()
        if claim is not None:
            client.speaker(claim)
        elif not status["speakers"]:
            raise InputError("nobody is enrolled yet; start with `speakerd enroll NAME FILE`")
        show = print_json if as_json else ScoreView(status["thresholds"]).show
        if recorded:
            return EXIT_CODES[follow(client, recorded, claim, show).decision]
        source = from_microphone(device, math.inf if keep_listening else mic_seconds, "Listening. Speak now.")
        end = follow(client, source, claim, show, lambda event: not keep_listening and firm(event), FORGET_AFTER_S)
        return EXIT_CODES[end.decision]


_options = options.together(
    click.argument("file", type=options.PATH, required=False),
    options.channel,
    options.rtp_payloads,
    click.option("--rate", type=options.RATE, help="Of raw audio on standard input, when FILE is -."),
    click.option(
        "--encoding", type=click.Choice(["s16", "s16be", "f32", "ulaw", "alaw"]), default="s16", help="Of the same."
    ),
    options.microphone,
    click.option(
        "--mic-seconds", type=click.FloatRange(1), default=30.0, help="Give up on a decision after this long."
    ),
    click.option("--keep-listening", is_flag=True, help="Do not stop at a decision; stop with Ctrl-C."),
    options.as_json,
    options.false_accept,
    options.daemon,
)


@click.command()
@click.argument("name")
@_options
def verify(name: str, file: Path | None, **rest: Any) -> int:
    """Check whether a voice is NAME's.

    Exits with 0 for accept, 1 for reject, 3 for undecided and 2 for an error.
    """
    return _run(name, file, **rest)


@click.command()
@_options
def identify(file: Path | None, **rest: Any) -> int:
    """Find a voice among everyone enrolled.

    Exits with 0 for a match, 1 for unknown, 3 for undecided and 2 for an error.
    """
    return _run(None, file, **rest)
