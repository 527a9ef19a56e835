"""Each tuned kernel against plain numpy written from the papers."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct
from scipy.special import logsumexp
from scipy.stats import norm

from speakerd.engine import cepstra, spectrum, tokenizer
from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import FEATURES, restore
from speakerd.engine.evidence import Evidence, pack
from speakerd.engine.normalise import voice_view
from speakerd.engine.norms import fit_norms, normalise
from speakerd.engine.scorers import embedding, frames, gmm, ngram, phone_gmm, snp
from speakerd.engine.tape import Tape
from speakerd.engine.units import BLOCK_FRAMES, FRAMES_PER_S, HANDSETS, WINDOW_S

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_evidence(rng, tokens):
    """One block for each token, of one of three phones."""
    heard = Evidence()
    for _ in range(tokens):
        length = rng.integers(3, 14)
        features = rng.normal(0, 24, (length, FEATURES)).clip(-127, 127).astype(np.int8)
        token = np.array([[rng.integers(1, 4), heard.features.end, length, 1, 2]], np.int32)
        heard.add_block(features, token, np.zeros(len(HANDSETS), np.float32))
    return heard


def warp(test, template):
    """The least summed Euclidean distance when each test frame advances the template by 0, 1 or 2 frames."""
    distance = np.linalg.norm(test[:, None] - template[None], axis=2)
    total = np.full(distance.shape, np.inf)
    total[0, 0] = distance[0, 0]
    for i in range(1, len(test)):
        for j in range(len(template)):
            total[i, j] = distance[i, j] + total[i - 1, max(j - 2, 0) : j + 1].min()
    return total[-1, -1]


def plain_snp(test, target, projection):
    """Section 3.3."""

    def tokens(heard):
        frames = restore(heard.features.rows).astype(float) @ projection
        return [(phone, frames[start : start + length]) for phone, start, length, *_ in heard.tokens.rows]

    matches = [
        (min([warp(frames, other) for kind, other in tokens(target) if kind == phone], default=np.inf), len(frames))
        for phone, frames in tokens(test)
    ]
    matches.sort(key=lambda match: match[0] / match[1])
    kept = [match for match in matches[: int(np.ceil(0.75 * len(matches)))] if np.isfinite(match[0])]
    return sum(score for score, _ in kept) / sum(length for _, length in kept) if kept else np.nan


@given(seeds, st.integers(1, 25), st.integers(1, 20))
def test_snp_is_the_cohorts_mean_distance_less_the_speakers(rng, tested, enrolled):
    projection = rng.normal(0, 0.2, (FEATURES, snp.DIMENSIONS)).astype(np.float32)
    test, target = random_evidence(rng, tested), random_evidence(rng, enrolled)
    cohort = [random_evidence(rng, 30) for _ in range(2)]
    arrays = pack(cohort) | {"projection": projection, "cohort_sizes": np.array([1, 1])}
    scorer = snp.Snp(Bundle(arrays={"snp": arrays}))

    score = scorer.score(test, scorer.summarise([test])[0], scorer.enrol([target]), Tape())

    expected = np.nanmean([plain_snp(test, each, projection) for each in cohort]) - plain_snp(test, target, projection)
    assert score == pytest.approx(expected, abs=1e-3, nan_ok=True)


@given(seeds)
def test_gmm_is_the_top_n_likelihood_ratio_of_a_map_adapted_model(rng):
    components = 16
    weights = rng.dirichlet(np.full(components, 5.0))
    means, variances = rng.normal(0, 0.2, (components, FEATURES)), rng.uniform(0.8, 1.2, (components, FEATURES))
    arrays = {"weights": weights, "means": means, "variances": variances, "channels": np.zeros((1, means.size))}
    scorer = gmm.Gmm(Bundle(arrays={"gmm": {name: array.astype(np.float32) for name, array in arrays.items()}}))
    enrolment, test = random_evidence(rng, 20), random_evidence(rng, 8)

    def densities(heard, centres):
        x = restore(heard.features.rows)
        return np.log(weights) + norm.logpdf(x[:, None], centres, np.sqrt(variances)).sum(axis=2)

    def among_top(heard, centres):
        background = densities(heard, means)
        top = background >= np.sort(background, axis=1)[:, [-gmm.TOP]]
        return np.where(top, densities(heard, centres), -np.inf)

    joint = among_top(enrolment, means)
    posteriors = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    counts = posteriors.sum(axis=0)[:, None]
    adapted = (posteriors.T @ restore(enrolment.features.rows) + scorer.relevance * means) / (counts + scorer.relevance)
    expected = np.mean(logsumexp(among_top(test, adapted), axis=1) - logsumexp(among_top(test, means), axis=1))

    score = scorer.score(test, scorer.summarise([test])[0], scorer.enrol([enrolment]), Tape())
    assert score == pytest.approx(expected, abs=2e-3)


def plain_frames(kind, test, target, projection):
    """Section 5: the best 75% of the frames, or for `slide` of the tokens."""
    x, y = (restore(heard.features.rows).astype(float) @ projection for heard in (test, target))
    distance = np.linalg.norm(x[:, None] - y[None], axis=2)
    if kind == "slide":
        matches = [
            (min([np.trace(distance[start : start + n, j:]) / n for j in range(len(y) - n + 1)], default=np.inf), n)
            for _, start, n, *_ in test.tokens.rows
        ]
    else:
        own, other = (np.repeat(heard.tokens.rows[:, 0], heard.tokens.rows[:, 2]) for heard in (test, target))
        allowed = (own[:, None] == other) | (kind == "all_frames")
        matches = [(least, 1) for least in np.where(allowed, distance, np.inf).min(axis=1)]
    kept = [match for match in sorted(matches)[: int(np.ceil(0.75 * len(matches)))] if np.isfinite(match[0])]
    return np.average([score for score, _ in kept], weights=[n for _, n in kept]) if kept else np.nan


@pytest.mark.parametrize("kind", [frames.PhoneFrames, frames.AllFrames, frames.Slide])
@given(seeds, st.integers(1, 12), st.integers(1, 12))
def test_the_frame_variants_take_the_closest_frames(kind, rng, tested, enrolled):
    projection = rng.normal(0, 0.2, (FEATURES, snp.DIMENSIONS)).astype(np.float32)
    test, target, *cohort = (random_evidence(rng, count) for count in (tested, enrolled, 30, 30))
    scorer = kind(Bundle(arrays={"snp": pack(cohort) | {"projection": projection, "cohort_sizes": np.array([1, 1])}}))

    score = scorer.score(test, scorer.summarise([test])[0], scorer.enrol([target]), Tape())

    others, own = ([plain_frames(kind.kind, test, each, projection) for each in many] for many in (cohort, [target]))
    assert score == pytest.approx(np.nanmean(others) - own[0], abs=2e-3, nan_ok=True)


@given(seeds)
def test_phone_gmm_scores_each_frame_in_the_adapted_mixture_of_its_state(rng):
    shape = (tokenizer.STATES, gmm.TOP)
    weights, means = rng.dirichlet(np.full(gmm.TOP, 5.0), tokenizer.STATES), rng.normal(0, 0.2, (*shape, FEATURES))
    arrays = {
        "weights": weights.ravel(),
        "means": means.reshape(-1, FEATURES),
        "bounds": gmm.TOP * np.arange(shape[0] + 1),
    }
    scorer = phone_gmm.PhoneGmm(Bundle(arrays={"phone_gmm": arrays | {"variances": np.ones_like(arrays["means"])}}))
    enrolment, test = random_evidence(rng, 20), random_evidence(rng, 8)

    def aligned(heard):
        states = [3 * phone + min(t, 2) for phone, _, length, *_ in heard.tokens.rows for t in range(length)]
        return zip(restore(heard.features.rows), states, strict=True)

    def densities(x, state, centres):
        return np.log(weights[state]) + norm.logpdf(x, centres[state]).sum(axis=1)

    counts, sums = np.full(shape, scorer.relevance), scorer.relevance * means
    for x, state in aligned(enrolment):
        posteriors = np.exp((joint := densities(x, state, means)) - logsumexp(joint))
        counts[state] += posteriors
        sums[state] += posteriors[:, None] * x
    adapted = sums / counts[..., None]
    expected = np.mean([logsumexp(densities(*f, adapted)) - logsumexp(densities(*f, means)) for f in aligned(test)])

    score = scorer.score(test, scorer.summarise([test])[0], scorer.enrol([enrolment]), Tape())
    assert score == pytest.approx(expected, abs=2e-3)


@given(seeds, st.integers(1, 12))
def test_ngram_is_the_ratio_of_the_ngrams_that_the_background_holds_cmin_times(rng, cmin):
    background, enrolment, test = (random_evidence(rng, count) for count in (150, 40, 15))
    counts = ngram.Ngram(Bundle(arrays={"ngram": {}})).count([background], ngram.PHONE_TOKENIZER)
    scorer = ngram.Ngram(Bundle(arrays={"ngram": {"cmin": np.array(cmin), "phones.counts": counts}}))

    def grams(heard):
        phones = heard.tokens.rows[:, 0].tolist()
        return Counter(tuple(phones[end - n : end]) for end in range(3, len(phones) + 1) for n in (1, 2, 3))

    def ratio(gram):
        common = grams(background)[gram] / 148
        return np.log((grams(enrolment)[gram] + ngram.PRIOR_TOKENS * common) / (38 + ngram.PRIOR_TOKENS) / common)

    expected = sum(n * ratio(gram) for gram, n in grams(test).items() if grams(background)[gram] >= cmin) / 13
    assert scorer.score(test, None, scorer.enrol([enrolment]), Tape()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rate", [8_000, 16_000])
def test_log_mels_are_triangles_over_a_power_spectrum_and_the_same_in_any_batch(rate):
    size, hop = round(WINDOW_S * rate), rate // FRAMES_PER_S
    samples = np.random.default_rng(0).normal(0, 0.1, (7, size + 19 * hop)).astype(np.float32)
    window, hz = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2, np.arange(257) / WINDOW_S
    edges = [spectrum.band_edges(*spectrum.NARROW_HZ, 40), spectrum.band_edges(*spectrum.UPPER_HZ, 24)]
    bank = np.array([np.interp(hz, own[i : i + 3], [0, 1, 0]) for own in edges for i in range(len(own) - 2)])
    frames = np.stack([samples[:, t * hop : t * hop + size] for t in range(20)], axis=1)
    density = np.abs(np.fft.rfft(frames * window)) ** 2 * 8_000 / rate / np.sum(window**2)

    found = spectrum.log_mel(samples, rate)

    expected = density @ (bank / bank.sum(axis=1, keepdims=True)).T[: size // 2 + 1]
    np.testing.assert_allclose(found, np.log(expected + spectrum.FLOOR), atol=1e-4)
    np.testing.assert_array_equal(found, [spectrum.log_mel(alone, rate) for alone in samples])


@pytest.mark.parametrize(("count", "orders", "spectral"), [(FEATURES, 19, 0), (cepstra.RECOGNITION_FEATURES, 12, 8)])
def test_features_are_cepstra_and_their_regressions_over_five_frames(count, orders, spectral):
    mel = np.random.default_rng(0).normal(0, 2, (3, 24, spectrum.NARROW_BANDS)).astype(np.float32)
    used = mel[..., cepstra.USED_BANDS]
    cosines = dct(used)[..., 1 : orders + 1] / 2
    around = sliding_window_view(cosines, 5, axis=1)

    found = cepstra.features_of(mel, count)

    statics, bands, firsts, seconds = np.split(found, np.cumsum([orders, spectral, orders]), axis=2)
    np.testing.assert_allclose(statics, cosines[:, 2:-2], atol=1e-3)
    np.testing.assert_allclose(firsts, around @ [-2, -1, 0, 1, 2], atol=1e-3)
    if spectral:
        np.testing.assert_allclose(bands.sum(axis=2), used[:, 2:-2].sum(axis=2), atol=1e-3)
        np.testing.assert_allclose(seconds, around @ [2, -1, -2, -1, 2], atol=1e-3)


def test_features_are_rounded_to_steps_and_clipped():
    features = np.random.default_rng(0).normal(0, 8, (50, FEATURES)).astype(np.float32)
    deviations = np.linspace(1, 8, FEATURES, dtype=np.float32)
    expected = (features / deviations).clip(-127 * cepstra.STEP, 127 * cepstra.STEP)
    np.testing.assert_allclose(restore(cepstra.quantise(features, deviations)), expected, atol=0.501 * cepstra.STEP)


def test_a_voice_view_is_some_bands_less_their_mean_and_clipped():
    mel, mean = np.random.default_rng(0).normal(0, 6, (2, 3, BLOCK_FRAMES, spectrum.BANDS)).astype(np.float32)
    mean = mean[:, :1].copy()
    np.testing.assert_allclose(voice_view(mel, mean, 24, 64), (mel - mean)[..., 24:].clip(-10, 10) / 3, atol=1e-6)


def test_pooled_moments_are_the_mean_and_deviation_of_all_their_frames():
    hidden, pooled = np.random.default_rng(0).normal(1, 2, (4, 10, 7)), np.zeros(14, np.float32)
    moments = np.column_stack([hidden.sum(axis=1), (hidden**2).sum(axis=1), np.full(4, 10)]).astype(np.float32)

    assert embedding.pool_rows(moments, pooled) == 40

    deviations = np.sqrt(hidden.var(axis=(0, 1)) + embedding.VARIANCE_FLOOR)
    np.testing.assert_allclose(pooled, np.r_[hidden.mean(axis=(0, 1)), deviations], atol=1e-4)


def test_handset_sums_are_those_of_the_blocks_within_the_horizon():
    heard, logits = Evidence(horizon_blocks=5), np.random.default_rng(0).normal(0, 50, (12, len(HANDSETS)))
    for block in logits:
        heard.add_block(np.zeros((3, FEATURES), np.int8), np.zeros((0, 5), np.int32), block)
    np.testing.assert_allclose(heard.handset_sums, logits[-5:].sum(axis=0))
    heard.forget_before(10)
    np.testing.assert_allclose(heard.handset_sums, logits[-2:].sum(axis=0))


def plain_viterbi(likelihoods):
    states = np.arange(tokenizer.STATES)
    moves = np.full((len(states), len(states)), -np.inf)
    moves[2::3, ::3] = -tokenizer.INSERTION_PENALTY
    moves[states, states] = 0
    moves[states[states % 3 < 2], states[states % 3 > 0]] = 0
    best, back = np.zeros(len(states)), []
    for frame in likelihoods:
        back.append((best[:, None] + moves).argmax(axis=0))
        best = (best[:, None] + moves).max(axis=0) + frame
    path = [best.argmax()]
    for pointers in back[:0:-1]:
        path.append(pointers[path[-1]])
    return np.array(path[::-1])


@given(seeds)
def test_the_tokenizer_finds_the_tokens_of_a_full_viterbi_search(rng):
    spoken = np.concatenate([np.repeat(3 * rng.integers(5) + np.arange(3), rng.integers(1, 6, 3)) for _ in range(20)])
    likelihoods = rng.normal(0, 1, (len(spoken), tokenizer.STATES)).astype(np.float32)
    likelihoods[np.arange(len(spoken)), spoken] += 9
    path = plain_viterbi(likelihoods)
    starts = [0, *(t for t in range(1, len(path)) if path[t] % 3 == 0 and path[t - 1] % 3 == 2)]
    expected = [
        [path[start] // 3, start, end - start, np.sum(path[start:end] % 3 < 1), np.sum(path[start:end] % 3 < 2)]
        for start, end in pairwise(starts)
        if path[start] // 3 != tokenizer.SILENCE and end < len(path) - tokenizer.LAG_FRAMES and end - start >= 3
    ]

    search, cuts = tokenizer.Tokenizer(), np.cumsum(rng.integers(1, BLOCK_FRAMES + 1, len(path)))
    found = [token for part in np.split(likelihoods, cuts[cuts < len(path)]) for token in search.push(part).tolist()]

    assert found == expected


def test_hnorm_centres_each_handsets_impostors_where_znorm_centres_only_all():
    rng = np.random.default_rng(0)
    kinds = rng.integers(len(HANDSETS), size=20_000)
    scores, handsets = rng.normal(kinds, 1 + kinds)[:, None], np.eye(len(HANDSETS))[kinds]
    norms = np.broadcast_to(fit_norms(scores, handsets), (len(scores), len(HANDSETS) + 1, 2, 1))

    by_handset, overall = (normalise(scores, norms, handsets, name)[:, 0] for name in ("hnorm", "znorm"))

    np.testing.assert_allclose(overall, (scores[:, 0] - scores.mean()) / scores.std(), atol=1e-3)
    for kind in range(len(HANDSETS)):
        own = scores[kinds == kind, 0]
        np.testing.assert_allclose(by_handset[kinds == kind], (own - own.mean()) / own.std(), atol=0.06)
