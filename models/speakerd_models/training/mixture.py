"""The background model: a diagonal Gaussian mixture, grown by splitting and fitted by EM."""

import numpy as np

from speakerd.engine.scorers.gmm import density_matrix, powers
from speakerd.engine.units import Array, Arrays
from speakerd_models.jobs import progress

VARIANCE_FLOOR = 0.02
FRAMES_PER_COMPONENT = 2_000
GROWING_PASSES, FINAL_PASSES = 4, 10
CHUNK_FRAMES = 512


def _em_pass(frames: Array, mixture: Arrays) -> Arrays:
    matrix = density_matrix(**mixture)
    sums = np.zeros(matrix.shape[::-1])
    for first in range(0, len(frames), CHUNK_FRAMES):
        x = powers(frames[first : first + CHUNK_FRAMES])
        densities = x @ matrix
        posteriors = np.exp(np.maximum(densities - densities.max(axis=1, keepdims=True), -30))
        sums += posteriors.T @ (x / posteriors.sum(axis=1, keepdims=True))
    counts = sums[:, -1] + 1e-3
    means, squares = np.hsplit(sums[:, :-1] / counts[:, None], 2)
    return {
        "weights": counts / counts.sum(),
        "means": means,
        "variances": np.maximum(squares - means**2, VARIANCE_FLOOR),
    }


def _split(mixture: Arrays, components: int, rng: np.random.Generator) -> Arrays:
    """Split the heaviest components in two, up to `components` in all."""
    weights, means, variances = (mixture[name].copy() for name in ("weights", "means", "variances"))
    heavy = np.argsort(-weights)[: components - len(weights)]
    step = 0.2 * np.sqrt(variances[heavy]) * rng.choice([-1, 1], means[heavy].shape)
    weights[heavy] /= 2
    means[heavy] -= step
    return {
        "weights": np.concatenate([weights, weights[heavy]]),
        "means": np.concatenate([means, means[heavy] + 2 * step]),
        "variances": np.concatenate([variances, variances[heavy]]),
    }


def fit_mixture(features: Array, components: int, quietly: bool = False) -> Arrays:
    rng = np.random.default_rng(0)
    features = rng.permutation(features)
    ones = np.ones((1, features.shape[1]))
    mixture: Arrays = {"weights": np.ones(1), "means": 0 * ones, "variances": ones}
    sizes = [min(2**power, components) for power in range(1, (components - 1).bit_length() + 1)]
    plan = [size for size in sizes for _ in range(FINAL_PASSES if size == components else GROWING_PASSES)]
    for size in plan if quietly else progress(plan, "fitting the background model", len(plan)):
        mixture = _em_pass(features[: size * FRAMES_PER_COMPONENT], _split(mixture, size, rng))
    return {name: array.astype(np.float32) for name, array in mixture.items()}
