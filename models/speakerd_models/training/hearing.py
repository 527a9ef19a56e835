"""Passes rendered pieces through the engine's own front end."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import softmax

from speakerd.engine.bundle import Bundle
from speakerd.engine.evidence import Evidence
from speakerd.engine.frontend import FrontEnd
from speakerd.engine.listener import Listener
from speakerd.engine.scorers.base import Scorer
from speakerd.engine.units import BLOCK_FRAMES, Array, Arrays, Floats
from speakerd.errors import InputError
from speakerd_models.jobs import progress
from speakerd_models.training.pieces import Pieces
from speakerd_models.training.pitch import shift_pitch

BATCH = 64
PRIOR_SCALE = 0.5


def _blocks(spectra: Sequence[Floats]) -> Iterator[tuple[list[int], Floats]]:
    """Block by block: which of the spectra have one, and those blocks."""
    for end in range(BLOCK_FRAMES, max(map(len, spectra)) + 1, BLOCK_FRAMES):
        rows = [row for row, mel in enumerate(spectra) if len(mel) >= end]
        yield rows, np.array([spectra[row][end - BLOCK_FRAMES : end] for row in rows])


def fit_frontend(network: bytes, count: int, pieces: Pieces, chosen: Array) -> Arrays:
    """The spread of each feature, and how common each phone state is."""
    front = FrontEnd(network, count)
    states, features, posteriors = [front.start() for _ in chosen], [], []
    for rows, mel in _blocks([pieces.spectra(piece) for piece in chosen]):
        blocks = front.advance([states[row] for row in rows], mel)
        features.append(blocks.features)
        posteriors.append(softmax(blocks.states, axis=1))
    if sum(map(len, features)) < len(chosen) * BLOCK_FRAMES:
        raise InputError("the acoustic network finds almost no speech; give it more speech, or more --acoustic-steps")
    priors = np.concatenate(posteriors).mean(axis=0)
    return {"deviations": np.concatenate(features).std(axis=0), "state_log_priors": PRIOR_SCALE * np.log(priors + 1e-4)}


def hear_spectra(listener: Listener, spectra: Sequence[Floats], folding: Sequence[Scorer]) -> Iterator[Evidence]:
    """Yield the evidence of each. Its sums by the second last only until the next is asked for."""
    hearings = [listener.start() for _ in spectra]
    for rows, mel in _blocks(spectra):
        blocks = listener.advance([hearings[row] for row in rows], mel)
        for scorer in folding if len(blocks.streams) else ():
            scorer.fold([hearings[rows[row]].heard for row in blocks.streams], blocks)
    for hearing in hearings:
        yield hearing.heard
        for sums in hearing.heard.states.values():
            sums.finish()


def hear(
    bundle: Bundle, pieces: Pieces, chosen: Array, label: str, folding: Sequence[Scorer] = (), pitch: float = 1
) -> Iterator[Evidence]:
    """Yield the evidence of each chosen piece."""
    listener = Listener(bundle)
    for first in progress(range(0, len(chosen), BATCH), label, -(-len(chosen) // BATCH)):
        spectra = [pieces.spectra(piece) for piece in chosen[first : first + BATCH]]
        spectra = spectra if pitch == 1 else [shift_pitch(mel, pitch) for mel in spectra]
        yield from hear_spectra(listener, spectra, folding)
