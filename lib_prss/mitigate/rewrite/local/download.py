"""Finds the local model's folder, downloading it on first use."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from .. import RewriterError
from ..waiting import wait_for


@cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.model", "*.safetensors"]))


def model_folder(name: str, check_cancelled: Callable[[], None]) -> Path:
    """An interrupted download goes on in the background, for the next job."""
    if not name:
        raise RewriterError("no local model is set")
    if Path(name).is_dir():
        return Path(name)
    folder = wait_for(partial(_download, name), check_cancelled)
    if error := folder.exception():
        raise RewriterError("the local model is not a folder, and could not be downloaded") from error
    return folder.result()
