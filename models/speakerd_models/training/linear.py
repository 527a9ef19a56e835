"""Linear projections that keep what tells voices apart."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from speakerd.engine.units import Array


def group_means(rows: Array, labels: Array) -> tuple[Array, Array]:
    """For each row, the mean and the size of the group that has its label."""
    _, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), rows.shape[1]))
    np.add.at(sums, index, rows)
    return (sums / sizes[:, None])[index], sizes[index]


def scatter(deviations: Array, ridge: float = 0) -> Array:
    spread = deviations.T @ deviations / len(deviations)
    return spread + (ridge * np.trace(spread) / len(spread) + 1e-9) * np.eye(len(spread))


def drawn_like(groups: Sequence[Array], count: int) -> list[Array]:
    """Up to `count` random rows, with the mean and scatter of each group in proportion to its size."""
    rng, total, drawn = np.random.default_rng(0), sum(map(len, groups)), list[Array]()
    for rows in filter(len, groups):
        blends, mean = rng.standard_normal((count * len(rows) // total, len(rows))), rows.mean(axis=0)
        drawn.extend(mean + blends @ (rows - mean) / np.sqrt(len(rows)))
    return drawn


def discriminants(between: Array, within: Array, count: int) -> Array:
    """The directions in which the rows of `between` vary most for each unit of the `within` scatter."""
    return np.asarray(scipy.linalg.eigh(np.cov(between.T), within)[1][:, ::-1][:, :count], np.float32, order="C")


def weighted_discriminants(between: Array, within: Array, count: int, emphasis: float, least: float) -> Array:
    """From two scatters. A direction's length is its ratio of them over the first's, or `least`, to the `emphasis`."""
    ratios, directions = (part[..., ::-1][..., :count] for part in scipy.linalg.eigh(between, within))
    return np.asarray(directions * np.maximum(ratios / ratios[0], least) ** emphasis, np.float32, order="C")


def whitening(within: Array) -> Array:
    """The matrix that makes this scatter round, and keeps its size."""
    sizes, directions = np.linalg.eigh(within)
    return ((directions * np.sqrt(sizes.mean() / sizes)) @ directions.T).astype(np.float32)


def principal_directions(rows: Array, count: int) -> Array:
    """By subspace iteration, as the rows are too many and too long for a full decomposition."""
    basis = rows.T @ np.random.default_rng(0).standard_normal((len(rows), 2 * count), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.linalg.svd(rows @ basis, full_matrices=False)[2][:count] @ basis.T
