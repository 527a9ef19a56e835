"""Time alignments, three states a phone, made by pocketsphinx."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import soxr
from pocketsphinx import Decoder

from speakerd.engine.tokenizer import PHONES, STATES_PER_PHONE
from speakerd.engine.units import FRAMES_PER_S, WIDE_RATE, Array, Audio, to_16_bits
from speakerd_models.jobs import run_jobs, whole
from speakerd_models.training.corpus import Recording, Utterance
from speakerd_models.training.prepare import LABEL_HOP, labels_of, load_prepared, prepared_path

UNKNOWN = -1
UNTRANSCRIBED_S = 15
ENOUGH_S = 3 * 3600


@cache
def _decoder() -> Decoder:
    return Decoder(loglevel="FATAL", bestpath=False, fwdflat=False, maxhmmpf=3000)


def _decode(decoder: Decoder, pcm: Array) -> None:
    decoder.start_utt()
    decoder.process_raw(pcm.tobytes(), full_utt=True)
    decoder.end_utt()


def align(pcm: Array, text: str) -> Array:
    """The state of each 10 ms. Where there is no usable text, the recogniser's own words are aligned."""
    decoder, states = _decoder(), np.full(len(pcm) // LABEL_HOP, UNKNOWN, np.int8)
    words = text.lower().split()
    try:
        if words and all(decoder.lookup_word(word) for word in words):
            decoder.set_align_text(" ".join(words))
        else:
            decoder.activate_search()
        _decode(decoder, pcm)
        if not decoder.hyp():
            return states
        decoder.set_alignment()
        _decode(decoder, pcm)
    except RuntimeError:  # the words do not fit the sound
        return states
    for phone in decoder.get_alignment().phones():
        first = STATES_PER_PHONE * PHONES.index(phone.name if phone.name in PHONES else "SIL")
        for offset, state in enumerate(phone):
            # pocketsphinx numbers a 25 ms frame by its start, a label stands for its centre
            states[state.start + 1 : state.start + 1 + state.duration] = first + offset
    return states


def recognise(audio: Audio) -> Array:
    """The state of each of the engine's frames, by the words that the recogniser hears."""
    pcm, size = to_16_bits(soxr.resample(*audio, WIDE_RATE)).astype(np.int16), UNTRANSCRIBED_S * WIDE_RATE
    parts = [align(pcm[first : first + size], "") for first in range(0, len(pcm) - WIDE_RATE // 2, size)]
    states = np.concatenate([np.zeros(0, np.int8), *parts])
    return labels_of(states, 0, 1, round(audio.seconds * FRAMES_PER_S) + 1, UNKNOWN)


def _align_recording(work: Path, job: tuple[int, Recording]) -> None:
    index, recording = job
    pcm, speech = load_prepared(work / "speech", index)
    states = np.full(len(speech), UNKNOWN, np.int8)
    cuts = [Utterance(s, s + UNTRANSCRIBED_S, "") for s in range(0, len(pcm) // WIDE_RATE, UNTRANSCRIBED_S)]
    for start_s, end_s, text in recording.utterances or cuts:
        first, last = (round(s * WIDE_RATE / LABEL_HOP) for s in (start_s, end_s))
        if speech[first:last].any():
            found = align(pcm[first * LABEL_HOP : last * LABEL_HOP], text)
            states[first : first + len(found)] = found
    with whole(work / f"states/{index}.npy") as out:
        np.save(out, states)


def align_corpus(
    recordings: Sequence[Recording], chosen: Sequence[int], work: Path, processes: int
) -> dict[int, Array]:
    """Align the `chosen` recordings, and return their states."""
    jobs = [(i, recordings[i]) for i in chosen if not (work / f"states/{i}.npy").exists()]
    list(run_jobs(partial(_align_recording, work), jobs, "aligning phones", processes))
    return {i: np.load(work / f"states/{i}.npy") for i in chosen}


def choose_for_alignment(recordings: Sequence[Recording], work: Path) -> list[int]:
    """Every transcribed recording; and others, which are far slower to align, until there is ENOUGH_S."""
    transcribed = np.array([any(utterance.text for utterance in each.utterances) for each in recordings])
    order = np.random.default_rng(0).permutation(len(recordings))
    order = order[np.argsort(~transcribed[order], kind="stable")]
    seconds = np.array([prepared_path(work / "speech", i).stat().st_size / 2 / WIDE_RATE for i in order])
    return sorted(order[transcribed[order] | (np.cumsum(seconds) - seconds < ENOUGH_S)].tolist())
