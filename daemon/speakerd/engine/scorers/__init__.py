"""The scorers. To add one, write its file and list it here."""

from speakerd.engine.scorers.base import Scorer
from speakerd.engine.scorers.embedding import Embedding
from speakerd.engine.scorers.gmm import Gmm
from speakerd.engine.scorers.snp import Snp

SCORERS: dict[str, type[Scorer]] = {scorer.name: scorer for scorer in (Gmm, Snp, Embedding)}
