"""`speakerd report`, on scores whose error rates are known in theory."""

import re

import numpy as np
import pytest
from scipy.stats import norm

from support import assert_error, json_lines, run

SPEAKERS, TESTS_EACH, SEPARATION = 40, 12, 2.0
TRUE_EER = norm.cdf(-SEPARATION / 2)


@pytest.fixture
def trials():
    """Each is (model, test, target, its true log-likelihood ratio)."""
    rng = np.random.default_rng(0)
    pairs = [(m, t, n) for m in range(SPEAKERS) for t in range(m % 2, SPEAKERS, 2) for n in range(TESTS_EACH)]
    return [
        (f"s{m}/e", f"s{t}/{n}", m == t, SEPARATION * (rng.normal(SEPARATION * (m == t)) - SEPARATION / 2))
        for m, t, n in pairs
    ]


def write(path, rows, separator="\t"):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def test_a_trial_folder_is_reported_by_condition_length_and_sex(trials, tmp_path):
    for name, column in (("enroll", 0), ("tests", 1)):
        rows = {(each[column], "x.wav", who := each[column].split("/")[0], "fm"[int(who[1:]) % 2]) for each in trials}
        write(tmp_path / f"{name}.tsv", [(("model", "test")[column], "path", "speaker", "sex"), *rows])
    conditions = [
        (m, t, int(target), "<b>-matched" if int(t[-1]) % 2 else "<b>-mismatched") for m, t, target, _ in trials
    ]
    write(tmp_path / "trials.tsv", [("model", "test", "target", "condition"), *conditions])
    rows = [(m, t, seconds, llr, 1) for m, t, _, llr in trials for seconds in (3, 10)]
    scores = write(tmp_path / "scores.tsv", [("model", "test", "seconds", "llr", "blind"), *rows])

    results = json_lines(run("report", tmp_path, scores, "--json", "--html", page := tmp_path / "page.html").stdout)

    found = {(each["condition"], each["sex"], each["system"], each["seconds"]): each for each in results}
    assert len(found) == 3 * 3 * 2 * 2
    whole, part = found["<b>", "all", "llr", 10], found["<b>-matched", "f", "llr", 10]
    assert whole["eer"]["low"] < TRUE_EER < whole["eer"]["high"]
    assert whole["eer"]["high"] - whole["eer"]["low"] < part["eer"]["high"] - part["eer"]["low"]
    assert whole["min_dcf"]["value"] <= whole["actual_dcf"]["value"] < whole["min_dcf"]["value"] + 0.05
    assert whole["cllr"]["low"] < 0.514 < whole["cllr"]["high"]
    assert found["<b>", "all", "blind", 3]["min_dcf"]["value"] == 1
    html = page.read_text()
    assert (html.count("<svg"), "<b>" in html, re.findall(r'(?:src|href)="(?!#)', html)) == (3, False, [])

    write(scores, [("model", "test", "seconds", "llr", "blind"), *rows[1:]])
    assert_error(run("report", tmp_path, scores), "lacks 1 of the trials")


def test_kaldi_and_voxceleb_lists_agree_and_a_threshold_comes_from_development_data(trials, tmp_path):
    kaldi = write(tmp_path / "kaldi", [(m, t, "target" if target else "nontarget") for m, t, target, _ in trials], " ")
    voxceleb = write(tmp_path / "voxceleb", [(int(target), m, t) for m, t, target, _ in trials], " ")
    last = write(tmp_path / "last", [(m, t, llr + 5) for m, t, _, llr in trials], " ")
    first = write(tmp_path / "first", [(llr + 5, m, t) for m, t, _, llr in trials], " ")

    (plain,) = json_lines(run("report", kaldi, last, "--json").stdout)
    (tuned,) = json_lines(
        run("report", voxceleb, first, "--json", "--development", kaldi, "--development", last).stdout
    )

    assert plain["eer"]["value"] == tuned["eer"]["value"] == pytest.approx(TRUE_EER, abs=0.02)
    assert plain["actual_dcf"] is None
    assert tuned["actual_dcf"]["value"] == pytest.approx(tuned["min_dcf"]["value"])
    assert f"{100 * plain['eer']['value']:.1f} (" in run("report", kaldi, last).stdout
