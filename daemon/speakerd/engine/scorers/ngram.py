"""Token n-grams: the likelihood ratio of a speaker's against the background's, by parallel tokenizers at equal weight.

Andrews and Hernández-Cordero, "R64: NIST 2005 Speaker Recognition Evaluation".
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.scorers.gmm import density_matrix, powers
from speakerd.engine.tape import Tape
from speakerd.engine.tokenizer import PHONE, PHONES, START, STATES_PER_PHONE, Tokenizer
from speakerd.engine.units import Array, Arrays, Floats

PHONE_TOKENIZER = "phones"  # the engine's own; any other has a Gaussian for each of its units
SYMBOLS = len(PHONES)
ORDERS = np.cumsum([0, SYMBOLS, SYMBOLS**2, SYMBOLS**3])  # where each order's n-grams are numbered from
PRIOR_TOKENS = 2_000  # a speaker's frequencies lean on the background's as if by this many tokens
ACOUSTIC_SCALE = 0.3


def numbered(symbols: Array) -> Array:
    """For each token after the second, the numbers of the unigram, bigram and trigram that end with it."""
    one = symbols[2:].astype(np.int64)
    two = symbols[1:-1] * SYMBOLS + one
    return np.column_stack([one, two, symbols[:-2] * SYMBOLS**2 + two]) + ORDERS[:-1]


class Ngram(Scorer):
    """Its arrays are `cmin`, and for each tokenizer NAME.counts, with NAME.means and NAME.variances for units."""

    kind = "ngram"

    def __init__(self, bundle: Bundle, name: str | None = None) -> None:
        super().__init__(bundle, name)
        self.tokenizers = [key.removesuffix(".counts") for key in self.arrays if key.endswith(".counts")]
        self._densities = {
            name: density_matrix(np.ones(SYMBOLS - 1), self.arrays[f"{name}.means"], self.arrays[f"{name}.variances"])
            for name in self.tokenizers
            if name != PHONE_TOKENIZER
        }

    def _tokens(self, heard: Evidence, name: str) -> Tape:
        if name == PHONE_TOKENIZER:
            return heard.tokens
        tokens, key = heard.tapes[f"units {name}"], f"units {name}"
        search, origin, done = heard.states.get(key, (None, 0, -1))
        if done < heard.features.first:
            search, origin, done = Tokenizer(), heard.features.first, heard.features.first
        if done < heard.features.end:
            units = powers(heard.features.since(done)) @ self._densities[name] * np.float32(ACOUSTIC_SCALE)
            states = np.pad(units, ((0, 0), (1, 0)), constant_values=-1e4).repeat(STATES_PER_PHONE, axis=1)
            for first, end in (heard.blocks.rows[heard.blocks.rows[:, 0] >= done] - done).tolist():
                found = search.push(states[first:end])
                found[:, START] += origin
                tokens.append(found)
            heard.states[key] = search, origin, heard.features.end
        if len(tokens):
            tokens.forget_before(tokens.first + int(tokens.rows[:, START].searchsorted(heard.features.first)))
        return tokens

    def _grams(self, heard: Evidence, name: str) -> Array:
        tokens = self._tokens(heard, name)
        kept = heard.states.get(key := f"grams {name}")
        if not kept or kept[0] != (tokens.first, tokens.end):
            symbols = tokens.rows[:, PHONE] if len(tokens) else np.zeros(0, np.int64)
            kept = heard.states[key] = (tokens.first, tokens.end), numbered(symbols)
        return kept[1]

    def count(self, recordings: Sequence[Evidence], name: str) -> Array:
        return np.bincount(np.vstack([self._grams(heard, name) for heard in recordings]).ravel(), minlength=ORDERS[-1])

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        """The log ratio of each n-gram that the background holds Cmin times or more. A last entry is for the rest."""
        model = {}
        for name in self.tokenizers:
            own, common = self.count(recordings, name), self.arrays[f"{name}.counts"]
            kept = common >= self.arrays["cmin"]
            background = common[kept] / common[:SYMBOLS].sum()
            speaker = (own[kept] + PRIOR_TOKENS * background) / (own[:SYMBOLS].sum() + PRIOR_TOKENS)
            model[name] = np.append(np.log(speaker / background), 0).astype(np.float32)
        return model

    @cached_property
    def _places(self) -> Arrays:
        kept = {name: self.arrays[f"{name}.counts"] >= self.arrays["cmin"] for name in self.tokenizers}
        return {name: np.where(own, np.cumsum(own) - 1, -1) for name, own in kept.items()}

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        ratios = [
            model[name][self._places[name][grams]].sum() / len(grams)
            for name in self.tokenizers
            if len(grams := self._grams(heard, name))
        ]
        return float(np.mean(ratios)) if ratios else np.nan
