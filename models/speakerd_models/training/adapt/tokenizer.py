"""`speakerd tokenizer`: one more of the parallel tokenizers of `ngram`."""

from collections.abc import Sequence
from pathlib import Path

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.evidence import Evidence, unpack
from speakerd.engine.scorers.ngram import Ngram
from speakerd.engine.units import Audio
from speakerd.ingest.files import read_audio
from speakerd_models.jobs import progress
from speakerd_models.training.adapt.derived import copy_of
from speakerd_models.training.units import fit_tokenizer

MOST_SPEECH_S, LONGEST_EACH_S = 2 * 3600, 120


def add_tokenizer(base: Bundle, name: str, paths: Sequence[Path], channel: int | None) -> Bundle:
    """Its background is this speech together with the bundle's impostors."""
    engine, heard, speech_s = Engine(base, [Ngram.kind]), list[Evidence](), 0.0
    for path in progress(paths, "listening", len(paths)):
        samples, rate = read_audio(path, channel)
        (own,) = engine.hear([Audio(samples[: LONGEST_EACH_S * rate], rate)])
        heard += [own] * bool(own.speech_s)
        if (speech_s := speech_s + own.speech_s) > MOST_SPEECH_S:
            break
    bundle = copy_of(base)
    bundle.arrays[Ngram.kind] |= fit_tokenizer(name, heard, [*heard, *unpack(base.arrays["impostors"])])
    return bundle
