"""Print the tables of the accuracy page. The fusion and thresholds are fitted anew, cross-validated by speaker."""

from pathlib import Path

import click
import numpy as np

from speakerd.cli import options
from speakerd.engine.scorers import SCORERS
from speakerd.engine.units import HANDSETS
from speakerd_models.evaluation.calibration import CALL_SECONDS, SECONDS, measure, pooled
from speakerd_models.evaluation.cross_validation import cross_validate
from speakerd_models.evaluation.metrics import cllr, eer, min_cllr
from speakerd_models.evaluation.trials import read_trials

AT_10_S = SECONDS.index(10)


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")


def conditions_of(sets):
    """A mask for each set and condition. `phone` pools the matched and the mismatched."""
    names = np.array([f"{trials.folder.name}, {row['condition']}" for trials in sets for row in trials.rows])
    merged = np.strings.replace(np.strings.replace(names, "-matched", ""), "-mismatched", "")
    return dict(sorted({name: kind == name for kind in (names, merged) for name in np.unique(kind)}.items()))


@click.command(help=__doc__)
@click.argument("trial_dirs", type=options.PATH, nargs=-1, required=True)
@click.option("--cache", type=options.PATH, required=True, help="Where scores are kept between runs.")
@options.bundle
@options.processes
def main(trial_dirs: list[Path], cache: Path, bundle: Path | None, processes: int):
    sets = [read_trials(folder) for folder in trial_dirs]
    measured = pooled([measure(trials, bundle, cache, processes) for trials in sets])
    about = {key: np.hstack([trials.about(key) for trials in sets]) for key in ("speaker", "sex", "channel")}
    fused, accepted = cross_validate(measured, *about["speaker"])
    conditions, targets, looks = conditions_of(sets), measured.targets, measured.looks[:, AT_10_S]

    def fused_row(kept):
        own = [(llrs, targets[kept]) for llrs in fused[kept].T]
        return [eer(*each) for each in own] + [f"{cllr(*each):.2f} ({min_cllr(*each):.2f})" for each in own]

    def scorer_row(kept):
        return [eer(looks[norm][kept, i], targets[kept]) for i in range(len(SCORERS)) for norm in ("znorm", "hnorm")]

    def decision_row(kept):
        owners, impostors = (accepted[(kept & side)[measured.followed]] for side in (targets, ~targets))
        return [impostors[:, -1].mean(), *(owners[:, CALL_SECONDS.searchsorted(s)].mean() for s in (3, 5, 10, 30))]

    def sex_row(kept):
        sexes = [kept & (about["sex"][0] == sex) for sex in "fm"]
        return [eer(fused[own, AT_10_S], targets[own]) for own in sexes] + [decision_row(own)[0] for own in sexes]

    for header, row in [
        ([f"{name} {s} s" for name in ("EER", "Cllr (minimum)") for s in SECONDS], fused_row),
        ([f"{name} {norm}" for name in SCORERS for norm in ("ZNORM", "HNORM")], scorer_row),
        (["Impostors ever accepted", *(f"Owners by {s} s" for s in (3, 5, 10, 30))], decision_row),
        (["EER women", "EER men", "Impostors accepted, women", "men"], sex_row),
    ]:
        table(["Set, condition", *header], [[name, *row(kept)] for name, kept in conditions.items()])

    tests = np.concatenate([trials.pairs[:, 1] * len(sets) + n for n, trials in enumerate(sets)])
    once = np.unique(tests, return_index=True)[1]
    channels, found = about["channel"][1][once], looks["handset"][once]
    counts = [[name, *np.bincount(found[channels == name], minlength=len(HANDSETS))] for name in np.unique(channels)]
    table(["Channel", *HANDSETS], counts)


if __name__ == "__main__":
    main()
