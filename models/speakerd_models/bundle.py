"""A bundle on disk: a JSON manifest, NumPy archives and ONNX files. Nothing in it is pickled."""

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from speakerd.engine.bundle import Bundle
from speakerd.engine.units import Arrays
from speakerd.errors import InputError

SHIPPED = Path(__file__).parent / "shipped"
FORMAT = 4
MANIFEST = "manifest.json"
UNCALIBRATED = "uncalibrated"  # a folder inside a calibrated bundle


def _hash(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + hashlib.sha256(files[name]).digest())
    return digest.hexdigest()


def _read_arrays(archive: bytes) -> Arrays:
    with np.load(io.BytesIO(archive)) as arrays:
        return dict(arrays)


def load_bundle(folder: Path | None = None) -> Bundle:
    folder = folder or SHIPPED
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise InputError(
                f"{folder} is a bundle of format {manifest['format']}; this speakerd reads format {FORMAT}"
            )
        files = {name: (folder / name).read_bytes() for name in manifest["files"]}
        if _hash(files) != manifest["hash"]:
            raise InputError(f"the bundle in {folder} is damaged: its files do not match the hash in its manifest")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a bundle: {error}") from None
    return Bundle(
        {Path(name).stem: content for name, content in files.items() if name.endswith(".onnx")},
        {Path(name).stem: _read_arrays(content) for name, content in files.items() if name.endswith(".npz")},
        manifest["hash"],
    )


def _files(bundle: Bundle) -> dict[str, bytes]:
    files = {f"{part}.onnx": network for part, network in bundle.networks.items()}
    for part, arrays in bundle.arrays.items():
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **arrays)
        files[f"{part}.npz"] = archive.getvalue()
    return files


def scorers_hash(bundle: Bundle) -> str:
    """A hash of all that the scorers' scores depend on."""
    return _hash({name: content for name, content in _files(bundle).items() if not name.endswith("fusion.npz")})


def check_replaceable(folder: Path) -> None:
    if not folder.exists() or not (present := {path.name for path in folder.iterdir()}):
        return
    with suppress(OSError, ValueError, KeyError, TypeError):
        if present <= {MANIFEST, UNCALIBRATED, *json.loads((folder / MANIFEST).read_bytes())["files"]}:
            return
    raise InputError(f"{folder} holds other files than a bundle; choose a new folder")


def save_bundle(bundle: Bundle, folder: Path, recipe: Mapping[str, object], credit: list[str]) -> None:
    files = _files(bundle)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    manifest = {"format": FORMAT, "hash": _hash(files), "files": sorted(files), "recipe": recipe, "credits": credit}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")
