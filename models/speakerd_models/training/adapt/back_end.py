"""Moves an embedding scorer's back end towards some speech."""

import numpy as np

from speakerd.engine.units import Array, Arrays
from speakerd_models.training.linear import group_means, scatter, whitening

PRIOR_SPEAKERS = 10  # the old centre counts as this many
LEAST_RIDGE = 0.3
SMALLEST_COHORT, LARGEST_COHORT = 200, 1_000


def blank(width: int) -> Arrays:
    return {
        "centre": np.zeros(width, np.float32),
        "projection": np.eye(width, dtype=np.float32),
        "cohort": np.zeros((0, width)),
    }


def adapted(arrays: Arrays, raw: Array, speakers: Array) -> Arrays:
    """Centre on these rows, shrink the directions in which one speaker's differ, and make them the cohort."""
    answered = raw.any(axis=1)
    raw, speakers, old = raw[answered], speakers[answered], arrays["cohort"].astype(np.float32)
    if (count := len(np.unique(speakers))) < 3:
        return arrays
    share = count / (count + PRIOR_SPEAKERS) if len(old) else 1
    centre = arrays["centre"] + share * (raw.mean(axis=0) - arrays["centre"])
    rows = (raw - centre) @ arrays["projection"]
    own, sizes = group_means(rows, speakers)
    turn = np.eye(rows.shape[1], dtype=np.float32)
    if repeats := len(rows) - count:
        turn = whitening(scatter((rows - own)[sizes > 1], LEAST_RIDGE + rows.shape[1] / repeats))
    cohort = np.vstack(
        [np.random.default_rng(0).permutation(rows)[:LARGEST_COHORT], old[: max(0, SMALLEST_COHORT - len(rows))]]
    )
    projection = (arrays["projection"] @ turn).astype(np.float32)
    cohort = (cohort @ turn).astype(np.float16)
    return arrays | {"centre": centre.astype(np.float32), "projection": projection, "cohort": cohort}
