"""The impostors that a bundle holds. Each enrolment is scored against them, for its norms."""

from collections.abc import Sequence

from speakerd.engine.bundle import Bundle
from speakerd.engine.engine import Engine
from speakerd.engine.evidence import Evidence, pack
from speakerd.engine.scorers import available, kind_of
from speakerd.engine.units import Arrays


def describe_impostors(bundle: Bundle, many: Sequence[Evidence], scorers: Sequence[str] | None = None) -> Arrays:
    summaries = Engine(bundle, [name for name in scorers or available(bundle) if kind_of(name).normed]).summarise(many)
    derived = ["gmm top"] if "gmm" in summaries.by_scorer else []
    return pack(many, derived) | summaries.by_scorer | {"handsets": summaries.handsets}
