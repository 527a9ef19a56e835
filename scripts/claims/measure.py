"""Write docs/papers.md and its plots. Needs the `train` extra. What is finished is kept in --work.

TRIAL_DIR has the conditions phone-matched, phone-mismatched and phone-long. SPEECH is the bundle's training manifest.
"""

from pathlib import Path

import click

from page import write_page
from speakerd.cli import options
from speakerd_models.bundle import load_bundle
from speakerd_models.evaluation.trials import read_trials
from speakerd_models.training.corpus import audio_files, read_corpus
from systems import fit_variants, score_all

COPIES = 9


@click.command(help=__doc__)
@click.argument("trial_dir", type=options.PATH)
@click.argument("speech", type=options.PATH)
@click.option("--noise", type=options.PATH, multiple=True)
@click.option("--music", type=options.PATH, multiple=True)
@click.option("--work", type=options.PATH, required=True, help="May be the work folder of `speakerd train`.")
@click.option("--cohort-corpus", default="librispeech")
@click.option("--page", type=options.PATH, default=Path(__file__).parents[2] / "docs/papers.md")
@options.bundle
@options.processes
def main(trial_dir, speech, noise, music, work, cohort_corpus, page, bundle, processes):
    def material_for(networks, features):
        from speakerd_models.training.back_ends import Material
        from speakerd_models.training.pieces import Pieces, render_pieces
        from speakerd_models.training.prepare import prepare_all
        from speakerd_models.training.selection import Selection

        recordings, folders = read_corpus(speech), {"noise": noise, "music": music}
        sounds = {kind: [path for folder in own for path in audio_files(folder)] for kind, own in folders.items()}
        prepare_all([each.path for each in recordings], sounds, work, processes)
        render_pieces(work, len(recordings), COPIES, processes)
        return Material(networks, pieces := Pieces(work), Selection(pieces, recordings, cohort_corpus), features)

    bundles = fit_variants(load_bundle(bundle), material_for, work)
    write_page(score_all(read_trials(trial_dir), *bundles, work / "claims", processes), page)


if __name__ == "__main__":
    main()
