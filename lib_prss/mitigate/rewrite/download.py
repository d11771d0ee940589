"""Finds the local model's folder, downloading it on first use."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from . import RewriterError
from .waiting import wait_for

WANTED = ("*.json", "*.model", "*.safetensors")
SECONDS_FOR_THE_SIZE = 10
_folders: dict[str, Path] = {}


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


def _progress(name: str, size: Future[int]) -> str:
    done, whole = _size_so_far(name) // 2**20, 0 if size.exception() else size.result() // 2**20
    if whole and done >= whole:
        return "loading the local rewriter"
    return f"downloading the local rewriter, once ({done:,}{f' of {whole:,}' if whole else ''} MB)"


def model_folder(
    name: str, check_cancelled: Callable[[], None], show_progress: Callable[[str], None] = lambda _: None
) -> Path:
    """An interrupted download goes on in the background, for the next job."""
    if not name:
        raise RewriterError("no local model is set")
    if Path(name).is_dir():
        return Path(name)
    if name not in _folders:
        size = wait_for(partial(_whole_size, name), check_cancelled)

        def tick() -> None:
            check_cancelled()
            show_progress(_progress(name, size))

        folder = wait_for(partial(_download, name), tick)
        if error := folder.exception():
            raise RewriterError("the local model is not a folder, and could not be downloaded") from error
        _folders[name] = folder.result()
    return _folders[name]
