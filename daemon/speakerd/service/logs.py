"""Logs go to standard error: readable on a terminal, JSON lines elsewhere."""

import sys

import structlog


def configure_logs(level: str) -> None:
    readable = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    # Plain tracebacks only: the richer ones print local variables, and so audio and voiceprints.
    lines = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            *([readable] if sys.stderr.isatty() else lines),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
