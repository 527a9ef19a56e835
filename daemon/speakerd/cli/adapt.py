"""`speakerd pretrained`, `calibrate` and `tokenizer`: each makes a new bundle from the one in use."""

import os
from pathlib import Path
from typing import Any

import click

from speakerd.cli import options
from speakerd.cli.config import config_option
from speakerd.cli.display import print_table
from speakerd.errors import InputError
from speakerd_client.discovery import running_daemon

LIBRISPEECH = "https://www.openslr.org/resources/12"
_places = options.together(
    click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where to write the bundle.  [default: `bundle` in the data folder, which every command then uses]",
    ),
    options.models,
    config_option,
)


class _Places:
    def __init__(self, out: Path | None, bundle: Path | None, data_dir: Path) -> None:
        from speakerd_models.bundle import check_replaceable
        from speakerd_models.training.adapt.derived import base_of

        self._data_dir, self._own, self._given = data_dir, out is None, options.bundle_in_use(bundle, data_dir)
        self.base, self.out = base_of(self._given), out or data_dir / options.OWN_BUNDLE
        check_replaceable(self.out)

    def write(self, bundle: Any, recipe: dict[str, object], calibrated: bool = False) -> None:
        from speakerd_models.training.adapt.derived import install

        install(bundle, self.base, self.out, recipe, keep_base=calibrated)
        click.echo(f"wrote the bundle to {self.out}; nobody needs to enrol again")
        if not calibrated and self._given not in (None, self.base):
            click.echo("it has no calibration: run `speakerd calibrate` again")
        if not self._own:
            click.echo(f"use it with --bundle {self.out}")
        elif running_daemon(self._data_dir):
            click.echo("run `speakerd reload` for the running daemon to take it")


@click.command()
@click.argument("model")
@click.option("--speech", type=options.PATH, help="A manifest, or a folder with a sub-folder for each speaker.")
@click.option("--librispeech-url", default=LIBRISPEECH, help="Where the dev sets are fetched, if there is no --speech.")
@options.processes
@_places
def pretrained(model: str, speech: Path | None, librispeech_url: str, processes: int, **where: Any) -> None:
    """Add a WeSpeaker, 3D-Speaker or NeMo model as a scorer: the most accurate set-up.

    MODEL is an ONNX file as sherpa-onnx publishes them, or OWNER/REPOSITORY/FILE on Hugging Face, such as

    \b
    csukuangfj/speaker-embedding-models/3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx
    """
    from speakerd.engine.speaker_model import SpeakerModel
    from speakerd_models.bundle import load_bundle
    from speakerd_models.evaluation.calibration import SECONDS
    from speakerd_models.evaluation.cross_validation import judge
    from speakerd_models.evaluation.metrics import eer
    from speakerd_models.training.adapt import downloads
    from speakerd_models.training.adapt.pretrained import BUILT_IN_FUSION, add_pretrained
    from speakerd_models.training.corpus import read_corpus

    base, file = load_bundle((places := _Places(**where)).base), downloads.model_file(model)
    try:
        SpeakerModel(content := file.read_bytes())
    except InputError as error:
        raise InputError(f"{model}: {error}") from None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "speakerd/librispeech"
    recordings = read_corpus(speech) if speech else downloads.librispeech(librispeech_url, cache)
    bundle, measured = add_pretrained(base, content, recordings, processes)
    fusions = bundle.arrays[BUILT_IN_FUSION], bundle.arrays["fusion"]
    before, after = (judge(measured, fusion).llrs[:, SECONDS.index(10)] for fusion in fusions)
    click.echo(
        f"equal error rate at 10 s, on the simulated calls that the fusion was fitted to: "
        f"{eer(before, measured.targets):.1%} without it, {eer(after, measured.targets):.1%} with it"
    )
    places.write(bundle, {"pretrained": {"model": file.name, "speech": speech.name if speech else downloads.CREDIT}})


@click.command()
@click.argument("calls", type=options.PATH)
@options.channel
@options.processes
@_places
def calibrate(calls: Path, channel: int | None, processes: int, **where: Any) -> None:
    """Adapt the back ends, norms and thresholds to your own calls, and show before and after.

    CALLS is a folder of calls that are all by different people; better, one with a sub-folder for each speaker, or a
    manifest with the columns path and speaker.
    """
    from speakerd_models.training.adapt import calibrate as site

    places = _Places(**where)
    result = site.calibrate(places.base, site.read_calls(calls), channel, processes)
    click.echo(f"{result.calls} calls by {result.speakers} people; each half is judged by a fit to the other\n")
    names = (
        "Impostors accepted (the aim is 1%)",
        "Owners accepted by 30 s",
        "Equal error rate at 10 s",
        "Cllr at 10 s",
    )
    rows = zip(names, (".1%", ".1%", ".1%", ".2f"), result.before, result.after, strict=True)
    shown = [(name, format(old, form), format(new, form)) for name, form, old, new in rows if old is not None]
    print_table([("", "before", "after"), *shown])
    click.echo("For the other figures, give several calls by each speaker.\n" if len(shown) == 1 else "")
    places.write(result.bundle, {"calibration": {"calls": result.calls, "speakers": result.speakers}}, calibrated=True)


@click.command()
@click.argument("name")
@click.argument("speech", type=options.PATH)
@options.channel
@_places
def tokenizer(name: str, speech: Path, channel: int | None, **where: Any) -> None:
    """Learn one more tokenizer for the `ngram` scorer from a folder of SPEECH. It needs no labels."""
    from speakerd_models.bundle import load_bundle
    from speakerd_models.training.adapt.tokenizer import add_tokenizer
    from speakerd_models.training.corpus import audio_files
    from speakerd_models.training.units import check_name

    places = _Places(**where)
    bundle = add_tokenizer(load_bundle(places.base), check_name(name), audio_files(speech), channel)
    places.write(bundle, {f"tokenizer {name}": speech.name})
