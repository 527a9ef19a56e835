"""`speakerd bench`."""

import tempfile
from pathlib import Path

import click

from speakerd.cli import options
from speakerd.cli.config import CommaList, config_option
from speakerd.errors import InputError

ROUTES = ("zeromq", "rtp", "audiosocket", "websocket")
ENROLMENT_S = 30
FIRST_CALLS, GROWTH, PRECISION = 100, 1.5, 1.1
HEADER = "route        calls   CPU   p50 ms   p99 ms   max ms   scores   lost   idle MB   MB a call"


@click.command()
@click.argument("files", type=options.PATH, nargs=-1, metavar="[FILE]...")
@click.option("--routes", type=CommaList(click.Choice(ROUTES)), default="rtp", help=f"Any of {', '.join(ROUTES)}.")
@click.option("--calls", type=click.IntRange(1, 5000), help="Run this many calls, and do not search for the most.")
@click.option("--call-s", type=click.FloatRange(2, 3600), default=20.0, help="The length of each call.")
@click.option("--bound-ms", type=click.FloatRange(1), default=100.0, help="For 99% of the scores.")
@options.bundle
@config_option
def bench(
    files: tuple[Path, ...], routes: list[str], calls: int | None, call_s: float, bound_ms: float, bundle: Path | None
) -> None:
    """Find how many live calls one core takes, with a real daemon and 20 ms packets on loopback.

    Each FILE is a caller: its first 30 s are enrolled, and the rest is played. The default is the demo's voice.
    """
    import numpy as np
    import soxr

    from speakerd.bench import load
    from speakerd.engine.units import NARROW_RATE
    from speakerd.ingest.files import read_audio
    from speakerd.ingest.pcm import encode_s16
    from speakerd.service.sockets import allow_many_sockets
    from speakerd_models.demo import CLIPS

    allow_many_sockets()
    audio = [soxr.resample(*read_audio(path), NARROW_RATE) for path in files or (CLIPS["enrolment"], CLIPS["owner"])]
    sides = [np.split(samples, [ENROLMENT_S * NARROW_RATE]) for samples in audio] if files else [audio]
    for path, (_, rest) in zip(files, sides, strict=False):
        if len(rest) < 5 * NARROW_RATE:
            raise InputError(f"{path}: a caller needs {ENROLMENT_S + 5} s or more")
    serving = ["--bundle", str(bundle)] if bundle else []
    with tempfile.TemporaryDirectory(prefix="speakerd-") as folder:
        names = load.enrol(Path(folder), serving, [encode_s16(first) for first, _ in sides], NARROW_RATE)
        callers = {name: rest for name, (_, rest) in zip(names, sides, strict=True)}

        def holds(route: str, count: int) -> bool:
            result = load.run(Path(folder), serving, route, callers, count, call_s)
            p50, p99, longest = np.percentile(result.latencies_ms, [50, 99, 100])
            click.echo(
                f"{route:12}{count:6}{result.cpu:6.0%}{p50:9.0f}{p99:9.0f}{longest:9.0f}{len(result.latencies_ms):9}"
                f"{result.lost_events:7}{result.idle_mb:10.0f}{(result.loaded_mb - result.idle_mb) / count:12.2f}"
            )
            return bool(p99 <= bound_ms and not result.lost_events and result.heard > 0.999)

        click.echo(HEADER)
        for route in routes:
            if calls:
                holds(route, calls)
                continue
            held, broke, count = 0, None, FIRST_CALLS
            while held < count <= 5000 and (not broke or broke > PRECISION * held):
                held, broke = (count, broke) if holds(route, count) else (held, count)
                count = (held + broke) // 2 if broke else round(GROWTH * count)
            click.echo(f"{route}: {held} calls a core with 99% of scores within {bound_ms:g} ms")
