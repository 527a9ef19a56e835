"""The entry point, and how errors reach the user."""

import io
import os
import signal
import sys
import traceback

import click

from speakerd.cli import (
    adapt,
    audit,
    bench,
    claim,
    console,
    demo,
    doctor,
    enroll,
    keys,
    report,
    score,
    serve,
    speakers,
    train,
    verify,
    watch,
    watchlist,
)
from speakerd.errors import InputError
from speakerd_client import DaemonError

ERROR = 2  # never 1, which means that a speaker was rejected
INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100})
@click.version_option(package_name="speakerd")
def speakerd() -> None:
    """Verify who is speaking, live. Try `speakerd demo`."""


for command in (
    *(demo.demo, enroll.enroll, verify.verify, verify.identify, speakers.speakers, watchlist.watchlist),
    *(serve.serve, serve.reload, watch.watch, console.console, claim.claim, keys.keys, audit.audit, doctor.doctor),
    *(adapt.pretrained, adapt.calibrate, adapt.tokenizer, train.train, score.score, report.report, bench.bench),
):
    speakerd.add_command(command)


def _run() -> int:
    try:
        with speakerd.make_context("speakerd", sys.argv[1:]) as context:
            return int(speakerd.invoke(context) or 0)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
    except (InputError, DaemonError) as error:
        click.echo(f"error: {error}", err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
    except OSError as error:
        click.echo(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", err=True)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
    return ERROR


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not fail a command in an ASCII locale
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that child processes and temporary files go too
    sys.exit(_run())
