"""Print the tokenizer's frame accuracy, and how well its labels agree between channels.

The reference is pocketsphinx's forced alignment of each speaker's first utterances, as recorded.
"""

from itertools import combinations
from pathlib import Path

import click
import numpy as np
import soxr

from speakerd.cli import options
from speakerd.engine.engine import Engine
from speakerd.engine.frontend import LOOKAHEAD_FRAMES, spectra
from speakerd.engine.tokenizer import SILENCE, STATES_PER_PHONE
from speakerd.engine.units import HANDSETS, WIDE_RATE, Audio
from speakerd.ingest.files import read_audio
from speakerd_models.bundle import load_bundle
from speakerd_models.training.align import UNKNOWN, align
from speakerd_models.training.channels import rate_of, surround, transmit
from speakerd_models.training.corpus import read_corpus
from speakerd_models.training.prepare import labels_of
from speakerd_models.training.sounds import Sounds

UTTERANCES = 2


def phones(engine, audio):
    """The phone of each frame; silence where there is no token."""
    stream, masks = engine.load(audio, None), []
    while stream.feed.ready:
        blocks = engine.listener.advance([stream.hearing], spectra([stream.feed])[0])
        masks.append(blocks.speech.any(axis=0))
    speech = np.concatenate(masks)
    labels, frames = np.full(len(speech), SILENCE), np.flatnonzero(speech)
    for phone, start, length, *_ in stream.hearing.heard.tokens.rows:
        labels[frames[start : start + length]] = phone
    return labels[LOOKAHEAD_FRAMES:]


@click.command(help=__doc__)
@click.argument("manifest", type=options.PATH)
@click.argument("transcripts", type=options.PATH)
@options.bundle
def main(manifest: Path, transcripts: Path, bundle: Path | None):
    engine, rng, parts = Engine(load_bundle(bundle)), np.random.default_rng(0), []
    for recording in {each.speaker: each for each in read_corpus(manifest, transcripts)}.values():
        speech = soxr.resample(*read_audio(recording.path), WIDE_RATE)
        for start_s, end_s, text in recording.utterances[:UTTERANCES]:
            clean = speech[round(start_s * WIDE_RATE) : round(end_s * WIDE_RATE)]
            labels = [phones(engine, Audio(clean, WIDE_RATE))]
            for handset in HANDSETS:
                rate = rate_of(handset)
                placed = surround(soxr.resample(clean, WIDE_RATE, rate), rate, Sounds(), rng)
                labels.append(phones(engine, Audio(transmit(placed, handset, rng), rate)))
            count = min(map(len, labels))
            states = align((clean.clip(-1, 1) * 32767).astype(np.int16), text)
            parts.append(
                [labels_of(states, 0, 1, count, UNKNOWN) // STATES_PER_PHONE, *(each[:count] for each in labels)]
            )
    reference, *found = np.hstack(parts)
    spoken = {name: labels[reference > SILENCE] for name, labels in zip(("as recorded", *HANDSETS), found, strict=True)}
    print(f"{np.sum(reference > SILENCE)} frames of phones")
    for name, labels in spoken.items():
        print(f"{name}: {np.mean(labels == reference[reference > SILENCE]):.1%} right")
    for first, second in combinations(spoken, 2):
        print(f"{first} and {second}: {np.mean(spoken[first] == spoken[second]):.1%} agree")


if __name__ == "__main__":
    main()
