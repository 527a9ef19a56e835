"""The page that sets the papers' claims beside the measurements. Every verdict follows from the figures by one rule."""

from speakerd.engine.scorers import ALWAYS
from speakerd_models.evaluation.calibration import SECONDS
from speakerd_models.evaluation.det import det_svg
from systems import CMINS, FRAME_SCORERS, STATE_SIZES

SMALL = 0.1  # of an error rate: what "changes little", "nears" and "catches up" allow
PLAIN = "gmm-plain"
LABELS = {PLAIN: "`gmm`, plain", "gmm": "`gmm`", "phone_gmm": "`phone_gmm`", "snp": "`snp`"}
HEAD = """# The papers' claims

<!-- Written by scripts/claims/measure.py. Change that, not this. -->

speakerd implements the systems of two papers: Corrada-Emmanuel, Newman, Peskin, Gillick and Roth, "Progress in speaker
recognition at Dragon Systems" (1998), and Andrews and Hernández-Cordero, "R64: NIST 2005 Speaker Recognition
Evaluation". This page sets their claims beside our measurements. [Architecture](architecture.md#the-scorers) describes
the scorers, and [models](models.md#comparing-scorers) how to run them on your own calls.

Claims 1 and 2 are tried on `phone`, and the rest on `phone-long`. Those marked R64 are questions that the slides leave
open.
"""
NGRAMS = """## N-grams

Only `phones` was trained on phone labels, and those are model-labelled English. There are none for other languages
here, so the other four are acoustic units, learnt without labels on a sex or on a group of languages.
"""
FURTHER = """## What a further scorer adds

The gain over the fusion of `gmm`, `snp` and `embedding`.
"""
WORDS = """## The cost of the live tokenizer

The alignments come from our streaming tokenizer, or from the words that pocketsphinx hears. As that is slow, these are
electret trials at 10 s, with only {targets} targets. Cohorts and impostors keep our tokens.
"""
METHOD = """## Method

```sh
python scripts/claims/measure.py handsets train.tsv --noise train-noise --music MUSIC --work work
```

The trials are the `handsets` set of the [accuracy page](accuracy.md), so the channels are simulated. `phone` enrols on
30 s and `phone-long` on 120 s. All target trials are used, with a sample of the impostor trials: {phone} in `phone`
and {long} in `phone-long`. The variants are fitted on the training speech. Fusions, Cmin and the best tokenizer are
cross-validated by speaker. Scores have HNORM unless ZNORM is named. The plain `gmm` is the paper's, without our removal
of channel directions; the claims are judged on it.

A gain is the fall in the equal error rate (EER), in points, with its 95% interval from resampling speakers. That one
system beats another **holds** if the whole interval is above zero, is **not shown** if only the gain is, and otherwise
**does not hold**. That two are close holds if they are within a tenth of the error rate; "nears" and "catches up" also
hold for a system that is ahead, or was never behind.
"""


def table(header, rows):
    lines = (
        [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in (header, ["---"] * len(header), *rows)
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def shown(gain):
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain)


def beats(scored, better, worse, seconds, condition=None):
    gain = scored.gain(better, worse, seconds, condition)
    return "**holds**" if gain.low > 0 else "**not shown**" if gain.value > 0 else "**does not hold**", shown(gain)


def close(scored, first, second, seconds, condition=None, or_better=True):
    gain = scored.gain(first, second, seconds, condition)
    near = (-gain.value if or_better else abs(gain.value)) <= SMALL * scored.eer(second, seconds, condition)
    return "**holds**" if near else "**does not hold**", shown(gain)


def verdicts(results, best_tokenizer):
    phone, long = results.phone, results.long
    both, acoustic = long.fused(PLAIN, "snp"), long.fused(*ALWAYS)
    claims = [
        (
            "1",
            "HNORM beats ZNORM on mismatched handsets",
            10,
            beats(phone, PLAIN, f"{PLAIN} znorm", 10, "phone-mismatched"),
        ),
        ("1", "and changes little on matched", 10, close(phone, PLAIN, f"{PLAIN} znorm", 10, "phone-matched", False)),
        (
            "2",
            "38 parameters beat 44 on mismatched handsets",
            10,
            beats(phone, PLAIN, f"{PLAIN} 44", 10, "phone-mismatched"),
        ),
        ("3", "More Gaussians a state help: 128 against 16", 30, beats(long, "phone_gmm", "phone_gmm-16", 30)),
        ("3", "`phone_gmm` nears the GMM", 30, close(long, "phone_gmm", PLAIN, 30)),
        ("4", "The GMM beats SNP alone", 30, beats(long, PLAIN, "snp", 30)),
        ("4", "Interpolating the two beats the GMM", 30, beats(long, both, long.fused(PLAIN), 30)),
        ("5", "Same-phoneme frame scoring leads SNP", 3, beats(long, "phone_frames", "snp", 3)),
        ("5", "All-frame scoring leads SNP", 3, beats(long, "all_frames", "snp", 3)),
        ("5", "SNP catches up with same-phoneme frames", 30, close(long, "snp", "phone_frames", 30)),
        ("5", "SNP catches up with all frames", 30, close(long, "snp", "all_frames", 30)),
        ("5", "Slide scoring beats SNP", 3, beats(long, "slide", "snp", 3)),
        *(("R64", "Fusing tokenizers beats the best one", s, beats(long, "ngram", best_tokenizer, s)) for s in (3, 30)),
        ("R64", "N-grams add to the acoustic scorers", 30, beats(long, long.fused(*ALWAYS, "ngram"), acoustic, 30)),
    ]
    rows = [(number, claim, f"{seconds} s", gain, verdict) for number, claim, seconds, (verdict, gain) in claims]
    return table(["", "Claim", "Test", "Gain", "Verdict"], rows)


def by_length(scored, systems):
    return table(
        ["EER %", *(f"{s} s" for s in SECONDS)],
        [(label, *(scored.eer(name, s) for s in SECONDS)) for name, label in systems.items()],
    )


def write_page(results, path):
    phone, long, words = results[:3]
    (plots := path.with_suffix("")).mkdir(exist_ok=True)

    def plot(name, panels):
        (plots / f"{name}.svg").write_text(det_svg(panels), "utf-8")
        return f"![DET curves]({plots.name}/{name}.svg)\n"

    def lengths(name, systems):
        panels = {
            f"phone-long, {s} s": {label.replace("`", ""): long.curve(each, s) for each, label in systems.items()}
            for s in (3, 30)
        }
        return by_length(long, systems) + "\n" + plot(name, panels)

    def handsets(name, systems):
        kinds = ("phone-matched", "phone-mismatched")
        rows = [(label, *(phone.eer(each, 10, kind) for kind in kinds)) for each, label in systems.items()]
        panels = {
            f"{kind}, 10 s": {label.replace("`", ""): phone.curve(each, 10, kind) for each, label in systems.items()}
            for kind in kinds
        }
        return table(["EER % at 10 s", "Matched", "Mismatched"], rows) + "\n" + plot(name, panels)

    def added(scored, names):
        base = scored.fused(*ALWAYS)
        return [
            (f"`{name}`", *(shown(scored.gain(scored.fused(*ALWAYS, name), base, s)) for s in SECONDS))
            for name in names
        ]

    gmms, singles = (
        {name: LABELS[name] for name in (PLAIN, "gmm")},
        {f"ngram-{name}": name for name in results.tokenizers},
    )
    best, cmin = long.best_of(list(singles)), long.best_of([f"ngram-{each}" for each in CMINS])
    sizes = {
        f"phone_gmm-{n}".removesuffix("-128"): f"up to {n} ({results.gaussians[n]:,} in all)"
        for n in (*STATE_SIZES, 128)
    }
    fusions = {
        long.fused(name, *more): f"{label}{text}"
        for name, label in gmms.items()
        for more, text in (((), ", calibrated"), (("snp",), " + `snp`"))
    }
    aims = [("gmm", phone, "phone", 10, 18), ("phone_gmm", phone, "phone", 30, 17), ("snp", phone, "phone", 30, 25)]
    aimed = [(f"`{name}`", f"`{lot}`, {s} s", aim, scored.eer(name, s)) for name, scored, lot, s, aim in aims]
    aimed.insert(1, ("`gmm`, with `--components 2048`", "`phone`, 10 s", 18, phone.eer("gmm 2048", 10)))
    aimed.append(("`ngram`", "`phone-long`, 30 s", 38, long.eer(cmin, 30)))
    heard = [
        (f"`{n}`", words.eer(n, 10), words.eer(f"{n} words", 10), shown(words.gain(f"{n} words", n, 10)))
        for n in ("snp", "phone_gmm")
    ]
    sections = [
        HEAD,
        verdicts(results, best),
        table(["Scorer", "Trials", "Aim, EER %", "Measured"], aimed),
        METHOD.format(phone=f"{(~phone.targets).sum():,}", long=f"{(~long.targets).sum():,}"),
        "## 1. HNORM and ZNORM\n",
        handsets(
            "norms",
            {
                f"{name}{suffix}": f"{label}, {norm}"
                for name, label in gmms.items()
                for suffix, norm in ((" znorm", "ZNORM"), ("", "HNORM"))
            },
        ),
        "## 2. The parameters of a frame\n",
        handsets(
            "parameters",
            {
                f"{name}{suffix}": f"{label}, {count}"
                for name, label in gmms.items()
                for suffix, count in ((" 44", 44), ("", 38))
            },
        ),
        "## 3. Gaussians for each state\n\nA state gets one for each 100 of its training frames, up to the limit.\n",
        lengths("states", sizes | gmms),
        "## 4. SNP and the GMM\n\nA fusion also knows the handsets, so it is compared with the GMM calibrated alike.\n",
        lengths("interpolation", {"snp": "`snp`"} | fusions),
        "## 5. Frames, slides and sequences\n",
        lengths("frames", {name: f"`{name}`" for name in ("snp", *FRAME_SCORERS)}),
        NGRAMS,
        lengths("tokenizers", singles | {"ngram": "all five, at equal weight"}),
        table(["Cmin", *CMINS], [("EER % at 30 s", *(long.eer(f"ngram-{each}", 30) for each in CMINS))]),
        FURTHER,
        table(["`phone`", *(f"{s} s" for s in SECONDS)], added(phone, ("phone_gmm", "ngram"))),
        table(["`phone-long`", *(f"{s} s" for s in SECONDS)], added(long, ("phone_gmm", "ngram", *FRAME_SCORERS))),
        WORDS.format(targets=words.targets.sum()),
        table(["EER %", "Tokenizer", "Recogniser", "The recogniser's gain"], heard),
    ]
    path.write_text("\n".join(sections), "utf-8")
