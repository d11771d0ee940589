"""Finds a model's folder, downloading it on first use."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from threading import Thread

WANTED = ("*.json", "*.model", "*.safetensors")
SECONDS_FOR_THE_SIZE = 10
SECONDS_BETWEEN_REPORTS = 0.05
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


class _Download(Thread):
    """Even a name lookup can hang, which must not hold up Interrupt."""

    def __init__(self, model: str) -> None:
        super().__init__(name="prss-download", daemon=True)
        self.model, self.megabytes = model, 0
        self.error: Exception | None = None

    def run(self) -> None:
        with suppress(Exception):  # the size is only for show
            self.megabytes = _whole_size(self.model) // 2**20
        try:
            _folders[self.model] = _download(self.model)
        except Exception as error:  # the hub's errors share no base class
            self.error = error

    def progress(self, what: str) -> str:
        done, whole = _size_so_far(self.model) // 2**20, self.megabytes
        if whole and done >= whole:
            return f"loading {what}"
        return f"downloading {what}, once ({done:,}{f' of {whole:,}' if whole else ''} MB)"


def model_folder(name: str, what: str, progress: Callable[[str], None]) -> Path:
    """Messages call the model `what`. If `progress` raises, the download goes on, for the next job."""
    if Path(name).is_dir():
        return Path(name)
    if name not in _folders:
        progress(f"looking for {what}")
        (download := _Download(name)).start()
        while download.is_alive():
            download.join(SECONDS_BETWEEN_REPORTS)
            progress(download.progress(what))
        if download.error:
            raise NotDownloaded from download.error
    return _folders[name]
