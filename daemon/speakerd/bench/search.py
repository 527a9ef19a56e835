"""Raises the load until the latency bound breaks, and words the results."""

from collections.abc import Callable

import numpy as np

from speakerd.bench.load import Result

FIRST_CALLS, MOST_CALLS = 100, 5_000
MOST_GROWTH, PRECISION = 2.5, 1.07
HEADER = "route        calls   CPU   senders   p50 ms   p99 ms   max ms   heard   lost   ready s   idle MB   MB a call"


def line(route: str, result: Result) -> str:
    p50, p99, longest = np.percentile(result.latencies_ms, [50, 99, 100])
    return (
        f"{route:12}{result.calls:6}{result.cpu:6.0%}{result.senders_cpu:10.0%}"
        f"{p50:9.0f}{p99:9.0f}{longest:9.0f}{result.heard:8.1%}"
        f"{result.lost_events:7}{result.ready_s:10.1f}{result.idle_mb:10.0f}{result.call_mb:12.2f}"
    )


def stage_lines(result: Result) -> list[str]:
    total = sum(result.stages_ms.values())
    stages = [*sorted(result.stages_ms.items(), key=lambda each: -each[1]), ("in all", total)]
    return [f"  {stage:30}{ms:7.2f} ms a second of audio{ms / total:6.0%}" for stage, ms in stages]


def capacity(attempt: Callable[[int], Result], bound_ms: float, cores: int) -> Result | None:
    """The run with the most calls that held. Each step up is to where the last run's cost would fill the cores."""
    best, held, broke, count = None, 0, 0, FIRST_CALLS * cores
    while held < count <= MOST_CALLS and (not broke or broke > PRECISION * held):
        if (result := attempt(count)).holds(bound_ms):
            best, held = result, count
        else:
            broke = count
        growth = np.clip(cores / result.cpu, PRECISION, MOST_GROWTH)
        count = (held + broke) // 2 if broke else int(growth * count)
    return best
