"""systemd's notify protocol. Without NOTIFY_SOCKET nothing is sent."""

import asyncio
import os
import socket
import time
from collections.abc import Callable

import structlog

log = structlog.get_logger()


def notify(*lines: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(
                    "\n".join(lines).encode(), socket.MSG_DONTWAIT, f"\0{path[1:]}" if path[0] == "@" else path
                )
        except OSError as error:
            log.warning("systemd cannot be notified", cause=str(error))


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1000}")


async def feed_watchdog(stalled_s: Callable[[], float]) -> None:
    """Feed it for as long as scoring has made progress since the last time."""
    period_s = int(os.environ.get("WATCHDOG_USEC", "0")) / 2e6
    while period_s and os.environ.get("WATCHDOG_PID") in (None, str(os.getpid())):
        if stalled_s() < period_s:
            notify("WATCHDOG=1")
        await asyncio.sleep(period_s / 2)
