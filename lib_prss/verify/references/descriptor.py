"""Loads the network that describes pictures, downloading it on first use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import torch

from ...download import NotDownloaded, model_folder
from ...errors import PrssError, Refused
from .dinov2 import GRID, Dinov2

DEFAULT_MODEL, DEFAULT_MEGABYTES = "facebook/dinov2-small", 84
WHAT = "the model for reference pictures"


@contextmanager
def in_full_precision() -> Iterator[None]:
    """A host may call from within its own autocast."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@lru_cache(maxsize=1)
def _load(file: Path, _modified: int, device: str) -> Dinov2:
    network = Dinov2(file, device)
    with in_full_precision():  # weights of another kind fail here, not in the midst of a folder
        network.patches(torch.zeros(GRID * network.patch, GRID * network.patch, 3))
    return network


def load_descriptor(model: str, device: str, progress: Callable[[str], None]) -> Dinov2:
    """`model` is a name on the hub, a folder as the hub gives it, or that folder's safetensors file."""
    if not model:
        raise Refused(f"{WHAT} is not set")
    try:
        file = Path(model) if Path(model).is_file() else model_folder(model, WHAT, progress) / "model.safetensors"
    except NotDownloaded as error:
        raise PrssError(f"{WHAT} is not a folder or a file, and could not be downloaded") from error
    try:
        return _load(file, file.stat().st_mtime_ns, device)
    except Exception as error:  # safetensors and torch share no base class
        raise Refused(f"{WHAT} could not be loaded on {device}; it must be a DINOv2 in safetensors") from error
