"""The variants that the papers compare, fitted beside a bundle's own scorers, and their scores on the trials."""

from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.cepstra import FEATURES, RECOGNITION_FEATURES
from speakerd.engine.fusion import weights_for
from speakerd.engine.scorers import ALWAYS
from speakerd.engine.scorers.ngram import Ngram
from speakerd_models.bundle import MANIFEST, load_bundle, save_bundle, scorers_hash
from speakerd_models.evaluation.answers import conditions_of
from speakerd_models.evaluation.calibration import RIDGE, SECONDS, Measured, fingerprint, fit_weights, llrs, some
from speakerd_models.evaluation.cross_validation import folds
from speakerd_models.evaluation.metrics import eer
from speakerd_models.evaluation.resampling import Estimate, Resampler
from speakerd_models.evaluation.scoring import Schedule, Setup, score_trials
from speakerd_models.jobs import whole

STATE_SIZES = (16, 32, 64)  # beside the bundle's own 128
CMINS = (1, 5, 20, 100, 500, 2_000)
FRAME_SCORERS = ("phone_frames", "all_frames", "slide")
IMPOSTOR_TRIALS = 6_000  # of each condition


def _without_channels(gmm):
    return gmm | {"channels": gmm["channels"][:0]}


def fit_variants(base: Bundle, material_for, work):
    """Return the folders of three bundles: with the variants, with the 44 parameters, and with 2048 Gaussians."""
    from speakerd_models.training.back_ends import fit_gmm, fit_impostors, fit_phone_gmm

    names = ("variants", "44-parameters", "2048-gaussians")
    varied, wide, large = (work / f"{name}-{scorers_hash(base)[:8]}" for name in names)
    if not (varied / MANIFEST).exists():
        material = material_for(Bundle({"acoustic": base.networks["acoustic"]}), FEATURES)
        ngram, parts = base.arrays["ngram"], {"gmm-plain": _without_channels(base.arrays["gmm"])}
        parts |= {f"phone_gmm-{size}": fit_phone_gmm(material, size) for size in STATE_SIZES}
        parts |= {f"ngram-{cmin}": ngram | {"cmin": np.array(cmin)} for cmin in CMINS}
        for name in Ngram(base).tokenizers:
            parts[f"ngram-{name}"] = {
                key: each for key, each in ngram.items() if key.partition(".")[0] in (name, "cmin")
            }
        save_bundle(Bundle(base.networks, base.arrays | parts), varied, {}, [])
    for folder, features, components in (
        (wide, RECOGNITION_FEATURES, len(base.arrays["gmm"]["weights"])),
        (large, FEATURES, 2048),
    ):
        if not (folder / MANIFEST).exists():
            material = material_for(bundle := Bundle({"acoustic": base.networks["acoustic"]}), features)
            bundle.arrays["gmm"] = fit_gmm(material, components)
            bundle.arrays["gmm-plain"] = _without_channels(bundle.arrays["gmm"])
            bundle.arrays["impostors"] = fit_impostors(material)
            save_bundle(bundle, folder, {}, [])
    return varied, wide, large


class Scored:
    """The scores of one lot of trials. Each system's are [trials, SECONDS]."""

    def __init__(self, trials, setups, cache, seconds=SECONDS):
        self.targets, self.seconds, self.systems = trials.targets(), seconds, {}
        self.speakers = np.unique(trials.about("speaker"), return_inverse=True)[1].reshape(2, -1)
        self.conditions = conditions_of(np.array([row["condition"] for row in trials.rows]))
        for suffix, setup in setups.items():
            if not (path := cache / f"{fingerprint(trials, setup)}.npy").exists():
                (looks,) = score_trials(trials, setup, [Schedule(seconds, np.ones_like(self.targets))])
                with whole(path) as out:
                    np.save(out, looks)
            looks = np.load(path)
            if not suffix:
                self._measured = Measured(looks, self.targets, np.zeros_like(self.targets), looks[:0], setup.scorers)
            for n, name in enumerate(setup.scorers):
                self.systems |= {name + suffix: looks["hnorm"][..., n], f"{name}{suffix} znorm": looks["znorm"][..., n]}

    def fused(self, *names):
        """Cross-validated by speaker."""
        if (name := f"fused {names}") not in self.systems:
            own = self.systems[name] = np.empty(self._measured.looks.shape)
            for fitted, judged in folds(*self.speakers):
                fusion = fit_weights(self._measured.where(fitted), names, None, RIDGE)
                own[judged] = llrs(self._measured.looks[judged], weights_for(fusion, self._measured.scorers))
        return name

    def best_of(self, names):
        """Each trial's score by the system with the least EER, at that length, among other speakers."""
        own = self.systems[name := f"best of {names}"] = np.empty(self._measured.looks.shape)
        for fitted, judged in folds(*self.speakers):
            for look in range(len(self.seconds)):
                errors = [eer(self.systems[each][fitted, look], self.targets[fitted]) for each in names]
                own[judged, look] = self.systems[names[np.argmin(errors)]][judged, look]
        return name

    def curve(self, system, seconds, condition=None):
        kept = self.conditions[condition] if condition else slice(None)
        return self.systems[system][kept, self.seconds.index(seconds)], self.targets[kept]

    def eer(self, system, seconds, condition=None):
        return 100 * eer(*self.curve(system, seconds, condition))

    def gain(self, better, worse, seconds, condition=None):
        """By how many points the first's EER is the lower. Both are resampled with the same speakers."""
        kept = self.conditions[condition] if condition else slice(None)
        again = Resampler(self.speakers[:, kept], self.targets[kept])
        first, second = (100 * again.eers(self.curve(each, seconds, condition)[0]) for each in (better, worse))
        return Estimate.of(self.eer(worse, seconds, condition) - self.eer(better, seconds, condition), second - first)


class Results(NamedTuple):
    phone: Scored
    long: Scored
    words: Scored
    tokenizers: list[str]
    gaussians: dict[int, int]


def score_all(trials, varied, wide, large, cache, processes):
    names, targets = np.array([row["condition"] for row in trials.rows]), trials.targets()

    def sample(*conditions):
        each = (
            targets & (names == name) | some(~targets & (names == name), share * IMPOSTOR_TRIALS)
            for name, share in conditions
        )
        return trials.where(np.any(list(each), axis=0))

    bundle = load_bundle(varied)
    tokenizers = Ngram(bundle).tokenizers
    usual = (*ALWAYS, "gmm-plain", "phone_gmm", "ngram")
    variants = (
        *FRAME_SCORERS,
        *(f"phone_gmm-{n}" for n in STATE_SIZES),
        *(f"ngram-{n}" for n in (*CMINS, *tokenizers)),
    )
    phone = {"": Setup(varied, usual, processes), " 44": Setup(wide, ("gmm", "gmm-plain"), processes)}
    phone[" 2048"] = Setup(large, ("gmm",), processes)
    first = {rows[0]["speaker"]: n for n, rows in enumerate(trials.models.values()) if rows[0]["channel"] == "electret"}
    electret = (names == "phone-matched") & np.isin(trials.pairs[:, 0], list(first.values()))
    aligned = Setup(varied, ("snp", "phone_gmm"), processes)
    return Results(
        Scored(sample(("phone-matched", 1), ("phone-mismatched", 2)), phone, cache),
        Scored(sample(("phone-long", 1)), {"": Setup(varied, (*usual, *variants), processes)}, cache),
        Scored(trials.where(electret), {"": aligned, " words": aligned._replace(recogniser=True)}, cache, (10,)),
        tokenizers,
        {size: len(bundle.arrays[f"phone_gmm-{size}".removesuffix("-128")]["weights"]) for size in (*STATE_SIZES, 128)},
    )
