"""Fits everything that lies between the two networks and the fusion."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import scipy.linalg

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import restore
from speakerd.engine.engine import Engine
from speakerd.engine.evidence import Evidence, pack
from speakerd.engine.scorers import snp
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.scorers.embedding import Embedding, pool
from speakerd.engine.scorers.gmm import Gmm
from speakerd.engine.tokenizer import PHONES
from speakerd.engine.units import Array, Arrays
from speakerd_models.training.hearing import fit_frontend, hear
from speakerd_models.training.mixture import fit_mixture
from speakerd_models.training.pieces import Pieces
from speakerd_models.training.selection import LEAST_SPEECH_S, Selection

VOICES, PIECES_EACH = 3_000, 4
GMM_VOICES, CHANNEL_DIRECTIONS = 1_500, 48
SNP_COHORT, SNP_COHORT_PIECES = 16, 3
EMBEDDING_DIMENSIONS, EMBEDDING_COHORT = 192, 1_200
IMPOSTORS_PER_HANDSET = 60

Groups = Sequence[Sequence[Evidence]]  # each of one voice


def _group_means(rows: Array, labels: Array) -> tuple[Array, Array]:
    """For each row, the mean and the size of the group that has its label."""
    _, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), rows.shape[1]))
    np.add.at(sums, index, rows)
    return (sums / sizes[:, None])[index], sizes[index]


def discriminants(between: Array, within: Array, count: int, ridge: float) -> Array:
    """The directions in which `between` varies most for each unit that `within` varies."""
    spread = np.cov(within.T)
    spread += ridge * np.trace(spread) / len(spread) * np.eye(len(spread))
    return np.asarray(scipy.linalg.eigh(np.cov(between.T), spread)[1][:, ::-1][:, :count], np.float32, order="C")


def principal_directions(rows: Array, count: int) -> Array:
    """By subspace iteration, as the rows are too many and too long for a full decomposition."""
    basis = rows.T @ np.random.default_rng(0).standard_normal((len(rows), 2 * count), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.linalg.svd(rows @ basis, full_matrices=False)[2][:count] @ basis.T


def _fit_gmm(groups: Groups, components: int) -> Arrays:
    mixture = fit_mixture(np.concatenate([heard.features.rows for group in groups for heard in group]), components)
    plain = Gmm(Bundle(arrays={"gmm": mixture | {"channels": np.zeros((0, mixture["means"].size))}}))
    scale = np.sqrt(mixture["weights"])[:, None]
    shifts = (np.array([(scale * plain.shifts([heard])).ravel() for heard in group]) for group in groups)
    within = np.concatenate([own - own.mean(axis=0) for own in shifts])
    return mixture | {
        "channels": principal_directions(within, min(CHANNEL_DIRECTIONS, len(within) // 4)).astype(np.float16)
    }


def _fit_snp_space(groups: Groups) -> Array:
    """The space in which a phone differs most between voices, and least between one voice's tokens and channels."""
    tokens = [
        (voice * len(PHONES) + phone, restore(heard.features.rows[start : start + length]).mean(axis=0))
        for voice, group in enumerate(groups)
        for heard in group
        for phone, start, length in heard.tokens.rows.tolist()
    ]
    labels, means = map(np.array, zip(*tokens, strict=True))
    (own, sizes), (common, _) = _group_means(means, labels), _group_means(means, labels % len(PHONES))
    repeated = sizes > 3
    return discriminants((own - common)[repeated], (means - own)[repeated], snp.DIMENSIONS, ridge=1e-3)


def _fit_embedding(groups: Groups, cohort: Sequence[Evidence], bundle: Bundle) -> Arrays:
    """LDA on the pooled statistics, which generalises better than the last layer that the network was trained with."""
    pooled = pool(np.array([Embedding.moments(heard) for group in groups for heard in group]))
    spread = pooled.std(axis=0) + 1e-3
    own, _ = _group_means(pooled, np.repeat(np.arange(len(groups)), [len(group) for group in groups]))
    projection = discriminants(own / spread, (pooled - own) / spread, EMBEDDING_DIMENSIONS, ridge=1.0) / spread[:, None]
    moments = np.array([Embedding.moments(heard) for heard in cohort])
    arrays = {"centre": pool(moments).mean(axis=0), "projection": projection}
    return arrays | {
        "cohort": Embedding(Bundle(bundle.networks, {"embedding": arrays})).embed(moments).astype(np.float16)
    }


def fit_back_ends(bundle: Bundle, pieces: Pieces, selection: Selection, components: int) -> None:
    """Complete a bundle that has only its networks, but for the fusion."""
    bundle.arrays["frontend"] = fit_frontend(bundle.networks["acoustic"], pieces, selection.shuffled[:200])
    folding: list[Scorer] = [Embedding(Bundle(bundle.networks, {"embedding": {}}))]

    def spoken(many: Iterable[Evidence]) -> list[Evidence]:
        return [heard for heard in many if heard.speech_s >= LEAST_SPEECH_S / 2]

    def listen(groups: Sequence[Sequence[int] | Array], label: str) -> list[list[Evidence]]:
        heard = iter(list(hear(bundle, pieces, np.concatenate(groups), f"listening to {label}", folding)))
        return [own for group in groups if (own := spoken(islice(heard, len(group))))]

    groups, cohort = (
        listen(selection.groups(VOICES, PIECES_EACH), "voices"),
        selection.cohort(SNP_COHORT, SNP_COHORT_PIECES),
    )
    public, impostors, *snp_cohort = listen(
        [selection.public[:EMBEDDING_COHORT], selection.impostors(IMPOSTORS_PER_HANDSET, cohort), *cohort], "cohorts"
    )
    bundle.arrays["gmm"] = _fit_gmm(groups[:GMM_VOICES], components)
    bundle.arrays["snp"] = pack([heard for group in snp_cohort for heard in group]) | {
        "cohort_sizes": np.array([len(group) for group in snp_cohort]),
        "projection": _fit_snp_space(groups[:GMM_VOICES]),
    }
    bundle.arrays["embedding"] = _fit_embedding(groups, public, bundle)
    summaries = Engine(bundle).summarise(impostors)
    bundle.arrays["impostors"] = pack(impostors) | summaries.by_scorer | {"handsets": summaries.handsets}
