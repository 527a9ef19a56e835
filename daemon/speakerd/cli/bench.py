"""`speakerd bench`."""

import tempfile
from functools import partial
from pathlib import Path

import click

from speakerd.cli import options
from speakerd.cli.config import CommaList, config_option

ROUTES = ("zeromq", "rtp", "audiosocket", "websocket")
USUAL_LOAD = 0.7


@click.command()
@click.argument("files", type=options.PATH, nargs=-1, metavar="[FILE]...")
@click.option("--routes", type=CommaList(click.Choice(ROUTES)), default="rtp", help=f"Any of {', '.join(ROUTES)}.")
@click.option("--calls", type=click.IntRange(1, 5000), help="Run this many calls, and do not search for the most.")
@click.option("--call-s", type=click.FloatRange(2, 3600), default=20.0, help="The length of each call.")
@click.option("--bound-ms", type=click.FloatRange(1), default=250.0, help="For 99% of the scores.")
@click.option("--arriving", is_flag=True, help="Calls arrive steadily, not together. Use it with a pretrained model.")
@options.workers
@options.scorers
@options.models
@config_option
def bench(
    files: tuple[Path, ...],
    *,
    routes: list[str],
    calls: int | None,
    call_s: float,
    bound_ms: float,
    arriving: bool,
    workers: int,
    scorers: list[str] | None,
    bundle: Path | None,
    data_dir: Path,
) -> None:
    """Find how many live calls the daemon takes, with 20 ms packets on loopback. Your own speakers are not touched.

    Each FILE is a caller: its first 30 s are enrolled, and the rest is played. The default is the demo's voice.
    """
    from speakerd.bench import load, search
    from speakerd.bench.callers import read_callers
    from speakerd.service.sockets import allow_many_sockets

    allow_many_sockets()
    serving = ["--bundle", str(bundle)] if (bundle := options.bundle_in_use(bundle, data_dir)) else []
    serving += ["--scorers", ",".join(scorers)] if scorers else []
    with tempfile.TemporaryDirectory(prefix="speakerd-") as folder:
        site = load.enrol(Path(folder), read_callers(files), serving, workers)

        def attempt(route: str, count: int) -> load.Result:
            click.echo(search.line(route, result := load.run(site, route, count, call_s, arriving=arriving)))
            return result

        click.echo(search.HEADER)
        for route in routes:
            best = attempt(route, calls) if calls else search.capacity(partial(attempt, route), bound_ms, workers)
            if not calls:
                held = best.calls if best else 0
                click.echo(
                    f"{route}: {held} calls, {held // workers} a core, with 99% of scores within {bound_ms:g} ms"
                )
            if best:
                click.echo("\n".join(search.stage_lines(best)))
            if best and not calls:
                click.echo(f"At {USUAL_LOAD:.0%} of that:")
                attempt(route, round(USUAL_LOAD * best.calls))
