"""What the embedding networks learn from: short crops in pairs of one voice, each disturbed anew."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import signal
from torch import Tensor

from speakerd.engine.normalise import speech_mean, voice_view
from speakerd.engine.spectrum import NARROW_BANDS
from speakerd.engine.units import BLOCK_FRAMES, WIDEBAND, Array, Floats
from speakerd_models.training.channels import db
from speakerd_models.training.corpus import Recording
from speakerd_models.training.pieces import NOBODY, SPEEDS, Pieces
from speakerd_models.training.pitch import shift_pitch
from speakerd_models.training.selection import speaker_numbers
from speakerd_models.training.sounds import Rng

PITCH_SPREAD = 0.08
ECHO_SHARE, NOISE_SHARE = 0.5, 0.5
LONGEST_HISTORY_BLOCKS = 30


def _crop(mel: Array, speech: Array, blocks: int, rng: Rng) -> tuple[Floats, Array, Floats]:
    """Some blocks that hold speech, with the normaliser's sums from a random stretch before them."""
    frames = np.arange(rng.uniform(0, BLOCK_FRAMES), len(mel) - 1, rng.uniform(0.82, 1.2)).astype(int)  # a new tempo
    frames = np.resize(frames, (max(1, len(frames) // BLOCK_FRAMES), BLOCK_FRAMES))
    mel, speech = mel[frames], speech[frames]
    spoken = np.flatnonzero(speech.any(axis=1) | ~speech.any())
    start = rng.integers(max(1, len(spoken) - blocks + 1))
    chosen = spoken.take(np.arange(start, start + blocks), mode="wrap")
    sums = np.zeros((1, mel.shape[2] + 1), np.float32)
    if rng.random() < 0.7:
        before = spoken.take(np.arange(start - rng.integers(1, LONGEST_HISTORY_BLOCKS), start), mode="wrap")
        speech_mean(sums, mel[before].reshape(1, -1, mel.shape[2]), speech[before].reshape(1, -1))
    return mel[chosen], speech[chosen], sums[0]


class VoiceExamples:
    """A voice is one speaker at one speed. `origins` holds a number for the corpus and language of each."""

    def __init__(self, pieces: Pieces, recordings: Sequence[Recording], bands: slice) -> None:
        self._pieces, self._bands, table = pieces, bands, pieces.table
        spoken, nobody = np.array([speech.sum() for speech in pieces.speech]), table["recording"] == NOBODY
        wide, speakers = table["handset"] == WIDEBAND, speaker_numbers(recordings)
        self._sounds = np.flatnonzero(nobody & (wide == (bands.stop > NARROW_BANDS)))
        self._usable = usable = np.flatnonzero(~nobody & (spoken >= 2 * BLOCK_FRAMES))
        self._voices = voices = speakers[table["recording"][usable]] * len(SPEEDS) + table["speed"][usable]
        # A voice is drawn by the square root of its amount of speech.
        self._chances = np.cumsum(spoken[usable] / np.sqrt(np.bincount(voices, spoken[usable])[voices]))
        origins = np.zeros(speakers.max() + 1, int)
        origins[speakers] = np.unique([f"{each.corpus} {each.language}" for each in recordings], return_inverse=True)[1]
        self.origins = origins.repeat(len(SPEEDS))

    def _spectra(self, piece: int, rng: Rng) -> Floats:
        """Often with a further echo and sound, and always at a new pitch, so that few repeats are alike."""
        power = np.exp(self._pieces.spectra(piece)[:, : self._bands.stop])
        if rng.random() < ECHO_SHARE:
            decay, gain = rng.uniform(0.55, 0.9), db(-rng.uniform(0, 12)) ** 2
            power += signal.lfilter(*np.array([[0, gain * (1 - decay)], [1, -decay]], np.float32), power, axis=0)
        if rng.random() < NOISE_SHARE and len(self._sounds):
            sound = np.exp(self._pieces.spectra(int(rng.choice(self._sounds)))[:, : self._bands.stop])
            sound = sound.take(np.arange(len(power)) + rng.integers(len(sound)), axis=0, mode="wrap")
            power += sound * (power.mean() / sound.mean() * db(-rng.uniform(10, 28)) ** 2)
        return shift_pitch(np.log(power), np.exp(rng.normal(0, PITCH_SPREAD)).round(2))

    def _mate(self, piece: int, rng: Rng) -> int:
        """Another piece of the same voice, if there is one."""
        own = np.flatnonzero(self._voices == self._voices[piece])
        return int(rng.choice(own[own != piece])) if len(own) > 1 else piece

    def batch(self, size: int, blocks: int, rng: Rng) -> tuple[Tensor, Tensor, Tensor]:
        """Frames, which of them are speech, and voices. The second half has the voices of the first."""
        firsts, bands = np.searchsorted(self._chances, rng.random(size // 2) * self._chances[-1]), self._bands.stop
        chosen = np.array([*firsts, *(self._mate(first, rng) for first in firsts)])
        crops = [_crop(self._spectra(i, rng), self._pieces.speech[i], blocks, rng) for i in self._usable[chosen]]
        mel, speech, sums = (np.array(part) for part in zip(*crops, strict=True))
        views = [voice_view(mel[:, b], speech_mean(sums, mel[:, b], speech[:, b]), 0, bands) for b in range(blocks)]
        # Noise suppressors and compressors stretch or shrink the dynamic range, by a different amount in each band.
        waves = np.cos(np.pi * np.arange(4)[:, None] * np.linspace(0, 1, bands))
        view = np.concatenate(views, axis=1) * np.exp(rng.normal(0, 0.07, (size, 1, 4)) @ waves).astype(np.float32)
        for example in view:
            if rng.random() < 0.5:
                low = rng.integers(bands)
                example[:, low : low + rng.integers(1, 6)] = 0
        speech = speech.reshape(size, -1).astype(np.float32)
        frames = torch.from_numpy(view[..., self._bands].copy())
        return frames, torch.from_numpy(speech), torch.from_numpy(self._voices[chosen])
