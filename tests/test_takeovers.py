"""The space in which a call's seconds are compared."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from speakerd.errors import InputError
from speakerd_models.training.corpus import Recording

takeovers = pytest.importorskip("speakerd_models.training.takeovers", reason="the train extra is not installed")


def test_a_call_is_taken_over_by_the_likest_other_speaker():
    labels = [("a", "f"), ("a", "f"), ("b", "f"), ("c", "m"), ("d", "m")]
    recordings = [Recording(Path(), speaker, sex=sex) for speaker, sex in labels]
    pairs = {each.first: recordings[each.second].speaker for each in takeovers.pair(recordings, [1])}
    assert pairs == {0: "b", 1: "b", 2: "a", 3: "d", 4: "c"}


def test_a_way_in_which_one_speaker_changes_counts_for_less_than_one_in_which_only_speakers_differ():
    rng = np.random.default_rng(0)

    def call(moods):
        first, second = (rng.normal(0, (1, 1, 0)) + rng.normal(0, 0.3, (count, 3)) for count in (30, 3))
        first[:, 1] += rng.normal(0, moods, 5).repeat(6)
        return takeovers.Takeover(first, second)

    calls = [call(0) for _ in range(300)]
    manner = takeovers.manner_scatter([call(1) for _ in range(30)])
    voice, mood, neither = np.linalg.norm(takeovers.project(calls, manner)["call_projection"], axis=1)
    assert voice > 3 * mood
    assert voice > neither > voice / 2  # no direction is lost for want of speakers who differ in it


def test_expressive_recordings_that_are_all_short_are_refused():
    with pytest.raises(InputError, match="no --expressive recording holds 10 s of speech"):
        takeovers.manner_scatter([SimpleNamespace(first=np.ones((5, 3)))])
