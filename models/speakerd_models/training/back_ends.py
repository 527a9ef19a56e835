"""Fits everything that lies between the networks and the fusion."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.caution import describe_usual, pair_counts, settled_distances
from speakerd.engine.cepstra import restore
from speakerd.engine.evidence import Evidence, pack
from speakerd.engine.scorers import snp
from speakerd.engine.scorers.embedding import Embedding, Wideband
from speakerd.engine.scorers.gmm import Adapted, Gmm
from speakerd.engine.tokenizer import PHONES, STATES, frame_states
from speakerd.engine.units import Array, Arrays
from speakerd_models.jobs import progress
from speakerd_models.training.hearing import fit_frontend, hear
from speakerd_models.training.impostors import describe_impostors
from speakerd_models.training.linear import discriminants, drawn_like, group_means, principal_directions, scatter
from speakerd_models.training.mixture import fit_mixture
from speakerd_models.training.pieces import Pieces
from speakerd_models.training.selection import LEAST_SPEECH_S, Selection

VOICES, PIECES_EACH = 3_000, 4
GMM_VOICES, CHANNEL_DIRECTIONS = 1_500, 48
FRAMES_PER_STATE_COMPONENT, FEWEST_STATE_COMPONENTS = 100, 16
SNP_COHORT, SNP_COHORT_PIECES = 16, 3
EMBEDDING_DIMENSIONS, EMBEDDING_RIDGE = 256, 0.7
EMBEDDING_COHORT, MADE_UP_VOICES, CROWD_PIECES = 1_024, 768, 4_000
PITCH_STEP, PITCH_WEIGHT = 1.13, 0.5
IMPOSTORS_PER_HANDSET = 60

Groups = Sequence[Sequence[Evidence]]  # each of one voice


class Material:
    """The training pieces as a bundle's front end hears them. Each lot is heard when first needed."""

    def __init__(self, bundle: Bundle, pieces: Pieces, selection: Selection, features: int) -> None:
        self.bundle, self.selection, self.pieces = bundle, selection, pieces
        bundle.arrays["frontend"] = fit_frontend(
            bundle.networks["acoustic"], features, pieces, selection.shuffled[:200]
        )
        blank = Bundle(bundle.networks, {name: {} for name in bundle.networks})
        self.embeddings = [each(blank) for each in (Embedding, Wideband) if each.kind in bundle.networks]

    def listen(self, groups: Sequence[Sequence[int] | Array], label: str, pitch: float = 1) -> list[list[Evidence]]:
        chosen = np.concatenate([np.zeros(0, int), *groups]).astype(int)
        heard = iter(list(hear(self.bundle, self.pieces, chosen, f"listening to {label}", self.embeddings, pitch)))
        return [list(islice(heard, len(group))) for group in groups]

    def spoken(self, groups: Sequence[Sequence[int] | Array], label: str) -> list[list[Evidence]]:
        found = ([heard for heard in own if heard.speech_s >= LEAST_SPEECH_S / 2] for own in self.listen(groups, label))
        return [own for own in found if own]

    @cached_property
    def voices(self) -> Groups:
        return self.spoken(self.selection.groups(VOICES if self.embeddings else GMM_VOICES, PIECES_EACH), "voices")

    @cached_property
    def public(self) -> list[Evidence]:
        return [heard for own in self.spoken([self.selection.public[:EMBEDDING_COHORT]], "a cohort") for heard in own]

    @cached_property
    def pitch_pairs(self) -> list[tuple[Evidence, Evidence]]:
        """Pieces as they are, and with their pitch moved."""
        pairs: list[tuple[Evidence, Evidence]] = []
        for half, pitch in enumerate((PITCH_STEP, 1 / PITCH_STEP)):
            chosen = [self.selection.shuffled[half:GMM_VOICES:2]]
            pairs += zip(self.listen(chosen, "pitches")[0], self.listen(chosen, "pitches", pitch)[0], strict=True)
        return [pair for pair in pairs if min(heard.speech_s for heard in pair) >= LEAST_SPEECH_S / 2]


def fit_gmm(material: Material, components: int) -> Arrays:
    groups = material.voices[:GMM_VOICES]
    mixture = fit_mixture(np.concatenate([heard.features.rows for group in groups for heard in group]), components)
    plain = Gmm(Bundle(arrays={"gmm": mixture | {"channels": np.zeros((0, mixture["means"].size))}}))

    def spread(group: Sequence[Evidence]) -> Array:
        shifts = np.array([np.sqrt(mixture["weights"])[:, None] * Adapted.shifts(plain, [heard]) for heard in group])
        for heard in group:
            heard.tapes.pop("gmm top")
        return (shifts - shifts.mean(axis=0)).reshape(len(group), -1)

    within = np.concatenate([spread(group) for group in (*groups, *material.pitch_pairs)])
    channels = principal_directions(within, min(CHANNEL_DIRECTIONS, len(within) // 4))
    return mixture | {"channels": channels.astype(np.float16)}


def fit_phone_gmm(material: Material, most: int) -> Arrays:
    """For each state, as many Gaussians as its frames support. A state with almost none borrows everyone's frames."""
    many = [heard for group in material.voices for heard in group if len(heard.tokens)]
    aligned = [frame_states(heard.tokens.rows) for heard in many]
    features = np.concatenate([heard.features.rows[frames] for heard, (frames, _) in zip(many, aligned, strict=True)])
    states, mixtures = np.concatenate([states for _, states in aligned]), []
    for state in progress(range(STATES), "fitting phone mixtures", STATES):
        own = features[states == state]
        own = own if len(own) >= FRAMES_PER_STATE_COMPONENT else features[: 10 * FRAMES_PER_STATE_COMPONENT]
        size = min(most, max(FEWEST_STATE_COMPONENTS, len(own) // FRAMES_PER_STATE_COMPONENT))
        mixtures.append(fit_mixture(own, size, quietly=True))
    arrays = {key: np.concatenate([mixture[key] for mixture in mixtures]) for key in mixtures[0]}
    halved = {key: arrays[key].astype(np.float16) for key in ("means", "variances")}
    return arrays | halved | {"bounds": np.cumsum([0] + [len(mixture["weights"]) for mixture in mixtures])}


def fit_snp(material: Material) -> Arrays:
    """The cohort, and the space in which a phone differs most between voices and least within one."""
    tokens = [
        (voice * len(PHONES) + phone, restore(heard.features.rows[start : start + length]).mean(axis=0))
        for voice, group in enumerate(material.voices[:GMM_VOICES])
        for heard in group
        for phone, start, length, *_ in heard.tokens.rows.tolist()
    ]
    labels, means = map(np.array, zip(*tokens, strict=True))
    (own, sizes), (common, _) = group_means(means, labels), group_means(means, labels % len(PHONES))
    repeated = sizes > 3
    cohort = material.spoken(material.selection.cohort(SNP_COHORT, SNP_COHORT_PIECES), "a cohort")
    return pack([heard for group in cohort for heard in group]) | {
        "cohort_sizes": np.array([len(group) for group in cohort]),
        "projection": discriminants((own - common)[repeated], scatter((means - own)[repeated], 1e-3), snp.DIMENSIONS),
    }


def _pooled(material: Material, many: Sequence[Evidence]) -> Array:
    (scorer,) = material.embeddings
    return scorer.raw([(heard,) for heard in many])


def pitch_scatter(material: Material) -> Array:
    """How the pooled statistics move with the pitch."""
    plain, moved = (_pooled(material, many) for many in zip(*material.pitch_pairs, strict=True))
    moves = (moved - plain)[plain.any(axis=1) & moved.any(axis=1)]
    return np.asarray(moves.T @ moves / max(len(moves), 1))


def with_made_up_voices(material: Material, public: Array) -> Array:
    """A cohort in which random voices stand in for the corpora whose own may not be kept.

    With one corpus alone, any two callers who are unlike it would seem alike.
    """
    crowds = [_pooled(material, own) for own in material.spoken(material.selection.crowds(CROWD_PIECES), "crowds")]
    made_up = drawn_like([rows[rows.any(axis=1)] for rows in crowds], MADE_UP_VOICES)
    return np.vstack([public[: EMBEDDING_COHORT - len(made_up)], *made_up])


def fit_embedding(material: Material) -> Arrays | None:
    """LDA on the pooled statistics, which generalises better than the last layer that the network was trained with.

    None if too few pieces give this scorer an answer.
    """
    if not (groups := material.voices) or not material.public:
        return None
    pooled = _pooled(material, [heard for group in groups for heard in group])
    cohort = _pooled(material, material.public)
    labels, answered = np.repeat(np.arange(len(groups)), list(map(len, groups))), pooled.any(axis=1)
    pooled, labels, cohort = pooled[answered], labels[answered], cohort[cohort.any(axis=1)]
    if min(len(np.unique(labels)), len(cohort)) < 3:
        return None
    spread, (own, _) = pooled.std(axis=0) + 1e-3, group_means(pooled, labels)
    within = scatter((pooled - own) / spread, EMBEDDING_RIDGE)
    within += PITCH_WEIGHT * pitch_scatter(material) / np.outer(spread, spread)
    projection = discriminants(own / spread, within, EMBEDDING_DIMENSIONS) / spread[:, None]
    centre = cohort.mean(axis=0)
    cohort = (with_made_up_voices(material, cohort) - centre) @ projection
    return {"centre": centre, "projection": projection, "cohort": cohort.astype(np.float16)}


def fit_usual(material: Material) -> Arrays:
    """Needs the embedding's back end."""
    back_end, speech_s = material.bundle.arrays["embedding"], np.array([heard.speech_s for heard in material.public])
    distances = settled_distances(back_end, _pooled(material, material.public), speech_s)
    return describe_usual(pair_counts(material.public), distances)


def fit_impostors(material: Material) -> Arrays:
    """Needs the scorers' own parts."""
    bundle, selection = material.bundle, material.selection
    chosen = selection.impostors(IMPOSTORS_PER_HANDSET, selection.cohort(SNP_COHORT, SNP_COHORT_PIECES))
    return describe_impostors(bundle, material.spoken([chosen], "impostors")[0])
