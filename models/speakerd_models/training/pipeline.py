"""`speakerd train`: the stages in order. Each keeps its result in the work folder, and is skipped if that is there."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import FEATURES
from speakerd.engine.scorers import choose
from speakerd.engine.scorers.ngram import PHONE_TOKENIZER
from speakerd.engine.units import Arrays
from speakerd.errors import InputError
from speakerd_models.bundle import FORMAT, MANIFEST, check_replaceable, load_bundle, save_bundle
from speakerd_models.evaluation.calibration import fit_fusion, measure, pooled
from speakerd_models.evaluation.scoring import Setup
from speakerd_models.evaluation.trials import TrialSet, read_trials
from speakerd_models.training import amr, held_out
from speakerd_models.training.acoustic_net import train_acoustic_net
from speakerd_models.training.align import align_corpus, choose_for_alignment
from speakerd_models.training.back_ends import (
    Material,
    fit_embedding,
    fit_gmm,
    fit_impostors,
    fit_phone_gmm,
    fit_snp,
    fit_usual,
)
from speakerd_models.training.borrowed_fusion import borrowed
from speakerd_models.training.corpus import Recording, audio_files, read_corpus
from speakerd_models.training.pieces import ALL_WIDEBAND, Pieces, load_sounds, render_pieces
from speakerd_models.training.prepare import prepare_all, prepare_kind
from speakerd_models.training.selection import Selection
from speakerd_models.training.takeovers import Cast, fit_seconds
from speakerd_models.training.units import CMIN, Group, fit_tokenizer
from speakerd_models.training.voice_net import train_voice_nets

UNIT_PIECES = 400
MOST_WIDEBAND_COPIES = 6


@dataclass(frozen=True)
class Recipe:
    source: Path
    transcripts: Path | None
    noise: Sequence[Path]
    music: Sequence[Path]
    expressive: Sequence[Path]
    trials: Sequence[Path]
    cohort_corpus: str | None
    credit: Path | None
    copies: int
    components: int
    state_components: int
    features: int
    tokenizers: Sequence[str]
    acoustic_steps: int
    embedding_steps: int

    def numbers(self) -> dict[str, object]:
        """What the networks depend on."""
        return {name: getattr(self, name) for name in ("copies", "acoustic_steps", "embedding_steps")}

    def back_ends(self) -> dict[str, object]:
        names = ("components", "state_components", "features", "tokenizers", "cohort_corpus")
        return {name: getattr(self, name) for name in names}


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _sizes(paths: Iterable[Path]) -> list[tuple[str, int]]:
    return [(path.name, path.stat().st_size) for path in paths]


def _claim_work_dir(work: Path, recipe: Recipe, recordings: Sequence[Recording], sounds: Sequence[Path]) -> None:
    """Stages left by other data or options must never be taken for this run's."""
    files = _sizes([*(each.path for each in recordings), *sounds])
    mark, fingerprint = (
        work / "fingerprint",
        _digest(FORMAT, recipe.numbers(), files, [each[1:4] for each in recordings]),
    )
    work.mkdir(0o700, parents=True, exist_ok=True)
    if not any(work.iterdir()):
        mark.write_text(fingerprint)
    if not mark.exists() or mark.read_text() != fingerprint:
        raise InputError(f"{work} holds the work of other data or options; delete it, or choose another --work-dir")


def _check(recipe: Recipe, recordings: Sequence[Recording], out: Path) -> None:
    check_replaceable(out)
    amr.library()
    if recipe.cohort_corpus and not any(each.corpus == recipe.cohort_corpus for each in recordings):
        raise InputError(f"no recording in {recipe.source} has the corpus {recipe.cohort_corpus!r}")
    for group in map(Group.parse, recipe.tokenizers):
        if not any(map(group.holds, recordings)):
            raise InputError(
                f"no recording in {recipe.source} has the language and sex of the tokenizer {group.name!r}"
            )


def _check_trials(trial_sets: Sequence[TrialSet], recordings: Sequence[Recording]) -> None:
    for trials in trial_sets:
        trials.targets()
        if both := {each.speaker for each in recordings} & set(np.concatenate(trials.about("speaker")).tolist()):
            raise InputError(f"{min(both)!r} speaks in both training and {trials.folder}; trials need other speakers")


def _fit_ngram(material: Material, groups: Sequence[Group], recordings: Sequence[Recording]) -> Arrays:
    background = [heard for own in material.voices for heard in own]
    arrays = {"cmin": np.array(CMIN)} | fit_tokenizer(PHONE_TOKENIZER, [], background)
    for group in groups:
        chosen = material.selection.of_recordings([group.holds(each) for each in recordings])[:UNIT_PIECES]
        arrays |= fit_tokenizer(group.name, material.listen([chosen], group.name)[0], background)
    return arrays


def fit_back_ends(material: Material, recipe: Recipe, recordings: Sequence[Recording]) -> None:
    """Complete a bundle that has only its networks, but for the space of a call's seconds and the fusion."""
    bundle = material.bundle
    if not (fitted := fit_embedding(material)):
        raise InputError("too little speech was found to tell voices apart; give more, or more --acoustic-steps")
    bundle.arrays["embedding"] = fitted
    bundle.arrays["usual"] = fit_usual(material)
    bundle.arrays["gmm"] = fit_gmm(material, recipe.components)
    bundle.arrays["snp"] = fit_snp(material)
    bundle.arrays["phone_gmm"] = fit_phone_gmm(material, recipe.state_components)
    bundle.arrays["ngram"] = _fit_ngram(material, [Group.parse(text) for text in recipe.tokenizers], recordings)
    bundle.arrays["impostors"] = fit_impostors(material)


def add_wideband(bundle: Bundle, network: bytes, pieces: Pieces, selection: Selection) -> None:
    """The bundle goes without it if too few pieces give it an answer."""
    own = Bundle({"acoustic": bundle.networks["acoustic"], "wideband": network})
    if fitted := fit_embedding(Material(own, pieces, selection, FEATURES)):
        bundle.networks["wideband"], bundle.arrays["wideband"] = network, fitted


def _train_scorers(
    recipe: Recipe, recordings: Sequence[Recording], expressive: Cast, work: Path, processes: int
) -> Bundle:
    render_pieces(work, len(recordings), recipe.copies, processes)
    render_pieces(work, len(recordings), min(recipe.copies, MOST_WIDEBAND_COPIES), processes, ALL_WIDEBAND)
    pieces, wide = Pieces(work), Pieces(work, ALL_WIDEBAND)
    selection = Selection(pieces, recordings, recipe.cohort_corpus)
    alignments = align_corpus(recordings, choose_for_alignment(recordings, work), work, processes)
    torch.set_num_threads(processes)
    torch.set_flush_denormal(True)
    acoustic = train_acoustic_net(pieces, alignments, recipe.acoustic_steps, work / "acoustic.pt")
    embedding, wideband = train_voice_nets(pieces, wide, recordings, recipe.embedding_steps, work)
    bundle = Bundle({"acoustic": acoustic, "embedding": embedding})
    with threadpool_limits(processes):
        material, ordinary = Material(bundle, pieces, selection, recipe.features), Cast(recordings, work / "speech")
        fit_back_ends(material, recipe, recordings)
        bundle.arrays["embedding"] |= fit_seconds(material, work, ordinary, expressive, processes)
        add_wideband(bundle, wideband, wide, Selection(wide, recordings, recipe.cohort_corpus))
    return bundle


def train_bundle(recipe: Recipe, out: Path, work: Path, processes: int) -> None:
    recordings = read_corpus(recipe.source, recipe.transcripts)
    held: list[list[Recording]] = []
    trial_sets = [read_trials(folder) for folder in recipe.trials]
    if not trial_sets:
        recordings, held = held_out.split(recordings)
    lively = [each for source in recipe.expressive for each in read_corpus(source)]
    _check(recipe, recordings, out)
    _check_trials(trial_sets, [*recordings, *lively])
    credit = [line for line in recipe.credit.read_text("utf-8-sig").splitlines() if line] if recipe.credit else []
    sounds = {kind: [p for folder in getattr(recipe, kind) for p in audio_files(folder)] for kind in ("noise", "music")}
    _claim_work_dir(work, recipe, recordings, [path for paths in sounds.values() for path in paths])

    prepare_all([each.path for each in recordings], sounds, work, processes)
    paths = [each.path for each in lively]
    expressive = Cast(lively, work / f"expressive-{_digest(_sizes(paths), [each[1:] for each in lively])}")
    prepare_kind(paths, expressive.folder, "reading expressive speech", processes, None)
    if held:
        held_out.write_trials(held, load_sounds(work), work / "trials")
        trial_sets = [read_trials(work / "trials")]
    scorers = work / f"scorers-{_digest(recipe.back_ends(), expressive.folder.name)}"
    if not (scorers / MANIFEST).exists():
        save_bundle(_train_scorers(recipe, recordings, expressive, work, processes), scorers, {}, [])

    bundle = load_bundle(scorers)
    setup = Setup(scorers, choose(bundle, ["wideband"] * ("wideband" in bundle.arrays)), processes)
    measured = pooled([measure(each, setup, work / "scores") for each in trial_sets])
    bundle.arrays["fusion"] = borrowed(load_bundle().arrays["fusion"], measured) if held else fit_fusion(measured)
    data = {
        "source": recipe.source.name,
        "speakers": len({each.speaker for each in recordings}),
        "recordings": len(recordings),
        "expressive_recordings": len(lively),
        **{f"{kind}_files": len(paths) for kind, paths in sounds.items()},
        "fusion_trials": {each.folder.name: len(each.rows) for each in trial_sets},
    }
    save_bundle(bundle, out, data | recipe.numbers() | recipe.back_ends(), credit)
