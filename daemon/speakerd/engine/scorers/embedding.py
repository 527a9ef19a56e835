"""The neural embedding scorer. Each frame passes through the network once, and pooling is running sums."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence, Tape
from speakerd.engine.frontend import Blocks
from speakerd.engine.network import Network
from speakerd.engine.normalise import voice_view
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.units import Arrays, Floats

BUCKET_BLOCKS = 4  # sums are kept, and forgotten, a second of speech at a time
VARIANCE_FLOOR = 1e-3
CLOSEST_SHARE = 0.5  # of the cohort, for adaptive score normalisation


def pool(moments: Floats) -> Floats:
    """From rows of (sums, sums of squares, count) to rows of (means, deviations)."""
    width, averages = moments.shape[1] // 2, moments[:, :-1] / moments[:, -1:]
    mean, square = averages[:, :width], averages[:, width:]
    square[:] = np.sqrt(np.maximum(square - mean * mean, 0) + VARIANCE_FLOOR)
    return averages


def vectors_of(summaries: Floats) -> Floats:
    return summaries[..., :-2]


class Embedding(Scorer):
    name = "embedding"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._network = Network(bundle.networks[self.name])

    def fold(self, many: Sequence[Evidence], blocks: Blocks) -> None:
        for heard in many:
            if self.name not in heard.states:
                heard.states[self.name] = self._network.start()
        (hidden,) = self._network.run(voice_view(blocks.mel, blocks.mean), [heard.states[self.name] for heard in many])
        weights = blocks.speech.reshape(len(many), 1, hidden.shape[1], -1).sum(axis=3, dtype=np.float32)
        moments = np.concatenate([weights @ hidden, weights @ (hidden * hidden), weights.sum(2, keepdims=True)], axis=2)
        for heard, new in zip(many, moments, strict=True):
            buckets = heard.tapes["moments"]
            if (heard.blocks.end - 1) % BUCKET_BLOCKS:
                buckets.rows[-1] += new[0]
            else:
                buckets.append(new)
            buckets.forget_before(heard.blocks.first // BUCKET_BLOCKS)

    @staticmethod
    def moments(heard: Evidence) -> Floats:
        buckets = heard.tapes["moments"].since(heard.blocks.first // BUCKET_BLOCKS)
        return np.ones(len(buckets), np.float32) @ buckets

    def embed(self, moments: Floats) -> Floats:
        """Rows of summed moments to unit vectors."""
        vectors = (pool(moments) - self.arrays["centre"]) @ self.arrays["projection"]
        return vectors / np.sqrt((vectors * vectors).sum(axis=1, keepdims=True))

    @cached_property
    def _cohort(self) -> Floats:
        return self.arrays["cohort"].astype(np.float32).T.copy()

    def _describe(self, moments: Floats) -> Floats:
        """Each row: the unit vector, then the mean and deviation of its cosines with the closest of the cohort."""
        vectors = self.embed(moments)
        cosines = vectors @ self._cohort
        count = max(2, int(CLOSEST_SHARE * cosines.shape[1]))
        closest = np.partition(cosines, -count, axis=1)[:, -count:]
        return np.column_stack([vectors, closest.mean(axis=1), closest.std(axis=1) + 1e-4])

    def enrol(self, recordings: Sequence[Evidence]) -> Arrays:
        described = self._describe(np.sum([self.moments(heard) for heard in recordings], axis=0)[None])[0]
        return {"vector": vectors_of(described), "closest": described[-2:]}

    def summarise(self, many: Sequence[Evidence]) -> Floats:
        return self._describe(np.array([self.moments(heard) for heard in many]))

    def score(self, heard: Evidence, summary: Floats, model: Arrays, memo: Tape) -> float:
        cosine = float(vectors_of(summary) @ model["vector"])
        (mean, deviation), (own_mean, own_deviation) = summary[-2:].tolist(), model["closest"].tolist()
        return float((cosine - mean) / deviation + (cosine - own_mean) / own_deviation) / 2
