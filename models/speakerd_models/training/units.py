"""Tokenizers for the `ngram` scorer. Their units are learnt without labels, so they are sounds and not phones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.ngram import PHONE_TOKENIZER, SYMBOLS, Ngram
from speakerd.engine.units import Arrays
from speakerd.errors import InputError
from speakerd_models.training.corpus import Recording
from speakerd_models.training.mixture import fit_mixture

CMIN = 20
LEAST_SPEECH_S = 30


class Group(NamedTuple):
    """Whose speech a tokenizer learns from."""

    name: str
    languages: frozenset[str]  # all, if empty
    sex: str

    @classmethod
    def parse(cls, text: str) -> Group:
        name, equals, choice = text.partition("=")
        if not equals:
            raise InputError(f"{text!r} is not NAME=LANGUAGES:SEX, such as romance=fr,it,es or women=:f")
        languages, _, sex = choice.lower().partition(":")
        return cls(check_name(name), frozenset(filter(None, map(str.strip, languages.split(",")))), sex.strip()[:1])

    def holds(self, recording: Recording) -> bool:
        spoken = not self.languages or recording.language.lower().partition("-")[0] in self.languages
        return spoken and recording.sex.lower().startswith(self.sex)


def check_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or name == PHONE_TOKENIZER:
        raise InputError(f"a tokenizer's name has ASCII letters, digits and _ only, and is not {PHONE_TOKENIZER!r}")
    return name


def fit_tokenizer(name: str, own: Sequence[Evidence], background: Sequence[Evidence]) -> Arrays:
    """Units from `own` speech, and the counts of their n-grams in the `background`."""
    arrays: Arrays = {f"{name}.counts": np.zeros(0)}
    if name != PHONE_TOKENIZER:
        if sum(heard.speech_s for heard in own) < LEAST_SPEECH_S:
            raise InputError(f"the tokenizer {name!r} has under {LEAST_SPEECH_S} s of speech to learn from")
        units = fit_mixture(
            np.concatenate([heard.features.rows for heard in own if heard.speech_s]), SYMBOLS - 1, quietly=True
        )
        arrays |= {f"{name}.{key}": units[key] for key in ("means", "variances")}
    counts = Ngram(Bundle(arrays={"ngram": arrays})).count(background, name)
    return arrays | {f"{name}.counts": counts.astype(np.uint32)}
