"""The right answers to some trials: from a trial folder, or a trial list in Kaldi's or VoxCeleb's form."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from speakerd.engine.units import Array
from speakerd.errors import InputError
from speakerd_models.evaluation.trials import TARGET_WORDS, read_trials
from speakerd_models.tables import read_lines

EVERY_TRIAL = "all"


class Answers(NamedTuple):
    places: dict[tuple[str, str], int]  # of each (model, test)
    targets: Array
    speakers: Array  # [2, trials] numbers
    conditions: dict[str, Array]  # a mask for each
    sexes: dict[str, Array]


def conditions_of(names: Array) -> dict[str, Array]:
    """X-matched and X-mismatched are also pooled, as X."""
    kinds = {name or EVERY_TRIAL: names == name for name in np.unique(names).tolist()}
    for name, mask in list(kinds.items()):
        if name.endswith(("-matched", "-mismatched")):
            pool = name.rpartition("-")[0]
            kinds[pool] = kinds.get(pool, False) | mask
    return dict(sorted(kinds.items()))


def _answers(path: Path, pairs: list[tuple[str, str]], targets: Array, named: Array, facts: Array) -> Answers:
    """A test whose speaker is not named is spoken by its target's, or else by someone of its own."""
    places = {pair: place for place, pair in enumerate(pairs)}
    if len(places) < len(pairs):
        twice = next(pair for place, pair in enumerate(pairs) if places[pair] != place)
        raise InputError(f"{path} lists the trial {' '.join(twice)} twice")
    if targets.all() or not targets.any():
        raise InputError(f"{path} needs both target and impostor trials")
    models = [speaker or f"model {model}" for (model, _), speaker in zip(pairs, named[0].tolist(), strict=True)]
    owners = {pairs[place][1]: models[place] for place in np.flatnonzero(targets).tolist()}
    tests = [own or owners.get(test, f"test {test}") for (_, test), own in zip(pairs, named[1].tolist(), strict=True)]
    speakers = np.unique(models + tests, return_inverse=True)[1].reshape(2, -1)
    sexes = {sex: facts[1] == sex for sex in np.unique(facts[1]).tolist() if sex}
    return Answers(places, targets, speakers, conditions_of(facts[0]), sexes)


def _from_list(path: Path) -> Answers:
    rows = [(number, line.split()) for number, line in enumerate(read_lines(path), 1) if line.strip()]
    kaldi = bool(rows) and rows[0][1][-1].lower() in ("target", "nontarget")
    pairs, targets = [], []
    for number, cells in rows:
        answer, *pair = cells[-1:] + cells[:-1] if kaldi else cells
        if len(pair) != 2 or answer.lower() not in TARGET_WORDS:
            raise InputError(f"{path}, line {number}: expected `MODEL TEST target|nontarget` or `1|0 MODEL TEST`")
        pairs.append((pair[0], pair[1]))
        targets.append(TARGET_WORDS[answer.lower()])
    # VoxCeleb's paths begin with the speaker.
    named = np.array([[name.partition("/")[0] * (not kaldi and "/" in name) for name in pair] for pair in pairs]).T
    return _answers(path, pairs, np.array(targets, bool), named, np.full((2, len(pairs)), ""))


def read_answers(path: Path) -> Answers:
    if not path.is_dir():
        return _from_list(path)
    trials = read_trials(path, with_audio=False)
    pairs = [(row["model"], row["test"]) for row in trials.rows]
    facts = np.array([[row["condition"] for row in trials.rows], np.strings.lower(trials.about("sex")[0])])
    return _answers(path / "trials.tsv", pairs, trials.targets(), np.array(trials.about("speaker")), facts)
