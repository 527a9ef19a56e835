"""What `speakerd pretrained` fetches: a model from Hugging Face, and LibriSpeech's dev sets."""

import re
import tarfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from speakerd.errors import InputError
from speakerd_models.jobs import whole
from speakerd_models.training.corpus import Recording, audio_files

PARTS = ("dev-clean", "dev-other")
CREDIT = "LibriSpeech dev-clean and dev-other (Panayotov, Chen, Povey, Khudanpur), CC BY 4.0"
SPEAKERS = "SPEAKERS.TXT"
_RECORDING = re.compile(r"LibriSpeech/dev-[a-z]+/(\d+/\d+/[-\d]+\.flac)")


def model_file(name: str) -> Path:
    """`name` is a file, or OWNER/REPOSITORY/FILE on Hugging Face, where the only model's FILE may be left out."""
    if (path := Path(name)).is_file():
        return path
    parts = name.split("/", 2)
    if len(parts) < 2 or parts[0] in ("", ".", "..") or Path(parts[0]).is_dir() or parts[1].endswith(".onnx"):
        raise InputError(f"there is no file {name}; for a model on Hugging Face, give OWNER/REPOSITORY/FILE.onnx")
    from huggingface_hub import hf_hub_download, list_repo_files

    repository = "/".join(parts[:2])
    try:
        files = parts[2:] or [each for each in list_repo_files(repository) if each.endswith(".onnx")]
        if len(files) == 1:
            return Path(hf_hub_download(repository, files[0]))
    except Exception as error:  # the hub's errors share no other base
        raise InputError(f"cannot fetch {name} from Hugging Face: {str(error).strip().splitlines()[0][:200]}") from None
    raise InputError(
        f"{repository} holds {len(files)} ONNX models; name one: {', '.join(f'{repository}/{f}' for f in files)}"
    )


def _unpack(url: str, folder: Path) -> None:
    """Only recordings, under names that are checked, and the list of speakers."""
    with urllib.request.urlopen(url, timeout=60) as response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for member in archive:
            found = _RECORDING.fullmatch(member.name)
            name = f"speech/{found[1]}" if found else SPEAKERS * (member.name == f"LibriSpeech/{SPEAKERS}")
            if name and member.isfile() and (content := archive.extractfile(member)):
                with whole(folder / name) as out:
                    out.write_bytes(content.read())
        if response.read() is not None and response.length:
            raise EOFError("the download was cut off")


def librispeech(url: str, folder: Path) -> list[Recording]:
    for part in PARTS:
        if not (done := folder / f"{part}.done").exists():
            print(f"downloading {part} (330 MB) into {folder}", flush=True)
            try:
                _unpack(source := f"{url.rstrip('/')}/{part}.tar.gz", folder)
            except (OSError, EOFError, ValueError, HTTPException, tarfile.TarError) as error:
                raise InputError(f"cannot fetch {source}: {error}; try again, or give --speech") from None
            done.touch()
    rows = [line.split("|") for line in (folder / SPEAKERS).read_text().splitlines() if not line.startswith(";")]
    sexes = {row[0].strip(): row[1].strip().lower() for row in rows if len(row) > 1}
    paths = audio_files(folder / "speech")
    return [Recording(path, path.parts[-3], sex=sexes.get(path.parts[-3], "")) for path in paths]
