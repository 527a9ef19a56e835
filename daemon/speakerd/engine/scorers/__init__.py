"""The scorers. To add one, write its file and list it here."""

from collections.abc import Sequence

from speakerd.engine.bundle import Bundle
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.scorers.embedding import Embedding, Wideband
from speakerd.engine.scorers.frames import AllFrames, PhoneFrames, Slide
from speakerd.engine.scorers.gmm import Gmm
from speakerd.engine.scorers.ngram import Ngram
from speakerd.engine.scorers.phone_gmm import PhoneGmm
from speakerd.engine.scorers.pretrained import Pretrained
from speakerd.engine.scorers.snp import Snp
from speakerd.errors import InputError

_ALL = (Gmm, Snp, Embedding, Wideband, Pretrained, PhoneGmm, PhoneFrames, AllFrames, Slide, Ngram)
KINDS: dict[str, type[Scorer]] = {scorer.kind: scorer for scorer in _ALL}
ALWAYS = (Gmm.kind, Snp.kind, Embedding.kind)


def kind_of(name: str) -> type[Scorer]:
    """A bundle may hold variants of a scorer, as parts named KIND-ANYTHING."""
    return KINDS[name.partition("-")[0]]


def available(bundle: Bundle) -> list[str]:
    plain = [kind for kind, scorer in KINDS.items() if (scorer.borrows or kind) in bundle.arrays]
    return plain + sorted(part for part in bundle.arrays if part not in KINDS and part.partition("-")[0] in KINDS)


def choose(bundle: Bundle, further: Sequence[str] = ()) -> tuple[str, ...]:
    """The scorers that are always on, those that the bundle fuses, and `further` ones, which may be "all"."""
    known = available(bundle)
    if unknown := [name for name in further if name not in (*known, "all")]:
        raise InputError(f"the bundle has no scorer {unknown[0]!r}; choose among {', '.join(known)}, or all")
    fused = bundle.arrays["fusion"]["scorers"].tolist() if "fusion" in bundle.arrays else []
    return tuple(name for name in known if "all" in further or name in (*ALWAYS, *fused, *further))
