"""Print the tables of the accuracy page. The fusion and thresholds are fitted anew, cross-validated by speaker.

For a bundle with a pretrained model, the tables are printed without it and with it.
"""

from functools import partial
from pathlib import Path

import click
import numpy as np

from speakerd.cli import options
from speakerd.engine.scorers import choose
from speakerd.engine.units import HANDSETS
from speakerd_models.bundle import load_bundle
from speakerd_models.evaluation.answers import conditions_of
from speakerd_models.evaluation.calibration import CALL_SECONDS, SECONDS, fit_fusion, measure, pooled
from speakerd_models.evaluation.cross_validation import cross_validate, judge
from speakerd_models.evaluation.metrics import cllr, eer, min_cllr
from speakerd_models.evaluation.scoring import Setup
from speakerd_models.evaluation.trials import read_trials

AT_10_S = SECONDS.index(10)


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")


def by_condition(conditions, header, row):
    table(["Set, condition", *header], [[name, *row(kept)] for name, kept in conditions.items()])


def fused_tables(measured, about, conditions, scorers, first_set):
    fit, targets = partial(fit_fusion, scorers=scorers), measured.targets
    fused, accepted = cross_validate(measured, about["speaker"], fit)
    elsewhere = cross_validate(measured, about["speaker"], fit, among=first_set).accepted

    def fused_row(kept):
        own = [(llrs, targets[kept]) for llrs in fused[kept].T]
        return [eer(*each) for each in own] + [f"{cllr(*each):.2f} ({min_cllr(*each):.2f})" for each in own]

    def decision_row(kept):
        owners, impostors = ((kept & side)[measured.followed] for side in (targets, ~targets))
        by_then = (accepted[owners, CALL_SECONDS.searchsorted(s)].mean() for s in (3, 5, 10, 30))
        return [accepted[impostors, -1].mean(), elsewhere[impostors, -1].mean(), *by_then]

    def sex_row(kept):
        sexes = [kept & (about["sex"][0] == sex) for sex in "fm"]
        return [eer(fused[own, AT_10_S], targets[own]) for own in sexes] + [decision_row(own)[0] for own in sexes]

    print(f"\n## {', '.join(scorers)}")
    by_condition(conditions, [f"{name} {s} s" for name in ("EER", "Cllr (minimum)") for s in SECONDS], fused_row)
    header = ["Impostors ever accepted", "if fitted on the first set", *(f"Owners by {s} s" for s in (3, 5, 10, 30))]
    by_condition(conditions, header, decision_row)
    by_condition(conditions, ["EER women", "EER men", "Impostors accepted, women", "men"], sex_row)


def scorer_tables(measured, about, conditions, built_in):
    targets, looks = measured.targets, measured.looks["hnorm"]

    def eers(columns):
        return lambda kept: [eer(each[kept], targets[kept]) for each in columns]

    print("\n## EER at 10 s of each scorer alone, and of the built-in fusion without each")
    by_condition(conditions, measured.scorers, eers(looks[:, AT_10_S].T))
    fits = (partial(fit_fusion, scorers=[each for each in built_in if each != name]) for name in built_in)
    by_condition(
        conditions, built_in, eers([cross_validate(measured, about["speaker"], f).llrs[:, AT_10_S] for f in fits])
    )
    if "pretrained" in measured.scorers:
        by_condition(
            conditions, [f"pretrained {s} s" for s in SECONDS], eers(looks[..., measured.scorers.index("pretrained")].T)
        )


@click.command(help=__doc__)
@click.argument("trial_dirs", type=options.PATH, nargs=-1, required=True)
@click.option("--cache", type=options.PATH, required=True, help="Where scores are kept between runs.")
@options.bundle
@options.processes
def main(trial_dirs: list[Path], cache: Path, bundle: Path | None, processes: int):
    sets, models = [read_trials(folder) for folder in trial_dirs], load_bundle(bundle)
    measured = pooled([measure(trials, Setup(bundle, choose(models), processes), cache) for trials in sets])
    about = {key: np.hstack([trials.about(key) for trials in sets]) for key in ("speaker", "sex", "channel")}
    conditions = conditions_of(
        np.array([f"{each.folder.name}, {row['condition']}" for each in sets for row in each.rows])
    )
    built_in = tuple(name for name in measured.scorers if name != "pretrained")
    for scorers in dict.fromkeys([built_in, measured.scorers]):
        fused_tables(measured, about, conditions, scorers, np.arange(len(measured.targets)) < len(sets[0].rows))
    scorer_tables(measured, about, conditions, built_in)

    llrs, accepted = judge(measured, models.arrays["fusion"])
    print("\n## With the bundle's own fusion, which is fair only if that has not seen these speakers")
    impostors, targets = ~measured.targets[measured.followed], measured.targets
    by_condition(
        conditions,
        ["EER 10 s", "Cllr", "Impostors ever accepted", "Owners"],
        lambda kept: [
            eer(llrs[kept, AT_10_S], targets[kept]),
            f"{cllr(llrs[kept, AT_10_S], targets[kept]):.2f}",
            *(accepted[side & kept[measured.followed], -1].mean() for side in (impostors, ~impostors)),
        ],
    )

    tests = np.concatenate([trials.pairs[:, 1] * len(sets) + n for n, trials in enumerate(sets)])
    once = np.unique(tests, return_index=True)[1]
    channels, found = about["channel"][1][once], measured.looks["handset"][once, AT_10_S]
    counts = [[name, *np.bincount(found[channels == name], minlength=len(HANDSETS))] for name in np.unique(channels)]
    table(["Channel", *HANDSETS], counts)


if __name__ == "__main__":
    main()
