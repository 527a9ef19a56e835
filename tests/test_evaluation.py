import numpy as np
import pytest
from scipy.stats import norm

from speakerd.engine.decision import thresholds_for
from speakerd.engine.fusion import weights_for
from speakerd_models.evaluation.calibration import CALL_SECONDS, SECONDS, Measured, fit_fusion, llrs, peaks
from speakerd_models.evaluation.cross_validation import folds, judge
from speakerd_models.evaluation.metrics import cllr, eer, min_cllr
from speakerd_models.evaluation.scoring import no_looks
from speakerd_models.training.borrowed_fusion import MOST_SHARE, widened

SEPARATION = 2.0
SCORERS = ("embedding", "gmm", "snp", "pretrained")


def gaussian_trials(seed, count=6_000):
    """Only the first scorer knows anything, and its true ratio is SEPARATION * (score - SEPARATION / 2)."""
    rng = np.random.default_rng(seed)
    targets = rng.random(count) < 0.3

    def looks(seconds):
        made = no_looks(count, len(seconds), len(SCORERS))
        made["hnorm"] = rng.normal(size=made["hnorm"].shape)
        made["hnorm"][targets, :, 0] += SEPARATION
        made["speech_s"], made["enrolled_s"] = 10, 30
        return made

    return Measured(looks(SECONDS), targets, np.ones(count, bool), looks(CALL_SECONDS), SCORERS)


def test_error_rates_match_theory():
    measured = gaussian_trials(0)
    true = SEPARATION * (measured.looks["hnorm"][:, 0, 0] - SEPARATION / 2)
    assert eer(true, measured.targets) == pytest.approx(norm.cdf(-SEPARATION / 2), abs=0.015)
    assert cllr(np.full(len(true), np.nan), measured.targets) == pytest.approx(1)
    assert min_cllr(3 * true + 2, measured.targets) == pytest.approx(cllr(true, measured.targets), abs=0.015)


def test_the_fusion_is_calibrated_and_its_threshold_holds_for_whole_calls():
    fusion, fresh = fit_fusion(gaussian_trials(0)), gaussian_trials(1)
    weights = weights_for(fusion, SCORERS)
    true = SEPARATION * (fresh.looks["hnorm"][..., 0] - SEPARATION / 2)
    assert np.abs(llrs(fresh.looks, weights) - true).mean() < 0.1
    highest = peaks(fresh.calls[~fresh.targets], weights)[:, -1]
    assert np.mean(highest >= thresholds_for(0.02, fusion).accept) == pytest.approx(0.02, abs=0.008)


def test_a_scorer_added_on_easy_trials_does_not_let_more_impostors_in():
    old, easy, fresh = fit_fusion(gaussian_trials(0), SCORERS[:3]), gaussian_trials(1), gaussian_trials(2)
    for looks in (easy.looks, easy.calls):
        looks["hnorm"][..., 0] -= 0.5

    def accepted(fusion):
        return judge(fresh, fusion).accepted[~fresh.targets, -1].mean()

    assert accepted(widened(old, easy, "pretrained")) < 0.02 < accepted(fit_fusion(easy)) / 2


@pytest.mark.parametrize(("separation", "share"), [(0, 0), (2 * SEPARATION, MOST_SHARE)])
def test_an_added_scorer_gets_the_share_that_it_earns_up_to_a_limit(separation, share):
    old, trials = fit_fusion(gaussian_trials(0), SCORERS[:3]), gaussian_trials(1)
    trials.looks["hnorm"][trials.targets, :, 3] += separation
    before, after = (weights_for(each, SCORERS).table for each in (old, widened(old, trials, "pretrained")))
    assert (after[0] / before[0], after[3] / before[:3].sum()) == pytest.approx((1 - share, share), abs=0.05)


def test_folds_judge_each_trial_once_and_never_fit_on_its_speakers():
    speakers = np.random.default_rng(0).integers(20, size=(2, 500))
    splits = list(folds(*speakers))
    assert np.sum([judged for _, judged in splits], axis=0).tolist() == [1] * 500
    assert all(
        fitted.any() and not np.isin(speakers[:, fitted], speakers[:, judged]).any() for fitted, judged in splits
    )
