"""Finds a model's folder, downloading it on first use."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from .waiting import wait_for

WANTED = ("*.json", "*.model", "*.safetensors")
SECONDS_FOR_THE_SIZE = 10
_folders: dict[str, Path] = {}


class NotDownloaded(Exception):
    """The name is no folder, and the hub did not deliver it."""


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=list(WANTED)))


def _whole_size(name: str) -> int:
    from huggingface_hub import model_info

    files = model_info(name, files_metadata=True, timeout=SECONDS_FOR_THE_SIZE).siblings or []
    return sum(file.size or 0 for file in files if any(fnmatch(file.rfilename, pattern) for pattern in WANTED))


def _size_so_far(name: str) -> int:
    """The hub's library tells only the console how far it is, so its cache is measured."""
    from huggingface_hub.constants import HF_HUB_CACHE

    size = 0
    for path in Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")])).glob("*/**/*"):
        with suppress(OSError):  # a finished file is moved
            size += path.stat().st_size if path.is_file() and not path.is_symlink() else 0
    return size


def _progress(name: str, what: str, whole: int) -> str:
    done = _size_so_far(name) // 2**20
    if whole and done >= whole:
        return f"loading {what}"
    return f"downloading {what}, once ({done:,}{f' of {whole:,}' if whole else ''} MB)"


def model_folder(name: str, what: str, progress: Callable[[str], None]) -> Path:
    """Messages call the model `what`. If `progress` raises, the download goes on, for the next job."""
    if Path(name).is_dir():
        return Path(name)
    if name not in _folders:
        size = wait_for(lambda: _whole_size(name), lambda: progress(f"looking for {what}"))
        megabytes = 0 if size.exception() else size.result() // 2**20  # it is only for show
        download = wait_for(lambda: _download(name), lambda: progress(_progress(name, what, megabytes)))
        if error := download.exception():  # the hub's errors share no base class
            raise NotDownloaded from error
        _folders[name] = download.result()
    return _folders[name]
