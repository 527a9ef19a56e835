"""Reads the bundle that another is made from, and puts the new one in place."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from speakerd.engine.bundle import Bundle
from speakerd_models.bundle import MANIFEST, SHIPPED, UNCALIBRATED, save_bundle


def base_of(folder: Path | None) -> Path:
    """A calibration is never built on: its calls would count twice."""
    folder = folder or SHIPPED
    return folder / UNCALIBRATED if (folder / UNCALIBRATED).is_dir() else folder


def copy_of(bundle: Bundle) -> Bundle:
    return Bundle(dict(bundle.networks), {part: dict(arrays) for part, arrays in bundle.arrays.items()})


def install(bundle: Bundle, base: Path, out: Path, recipe: Mapping[str, object], keep_base: bool = False) -> None:
    """Only its owner can read the folder, as it may describe the voices of callers."""
    manifest = json.loads((base / MANIFEST).read_bytes())
    out.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        (new := Path(scratch) / "new").mkdir(0o700)
        save_bundle(bundle, new, manifest["recipe"] | dict(recipe), manifest["credits"])
        if keep_base:
            shutil.copytree(base, new / UNCALIBRATED)
        if out.exists():
            out.rename(Path(scratch) / "old")
        new.rename(out)
