"""Extensions such as ControlNet replace methods of the loaded U-Net's layers. Probes must see the checkpoint alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

METHODS = ("forward", "_forward")


def _own(layer: torch.nn.Module, name: str) -> object:
    """What has replaced the class's method on this layer. An extension that is done may leave the original there."""
    method = vars(layer).get(name)
    return None if getattr(method, "__func__", None) is getattr(type(layer), name, None) is not None else method


def replaces_forward(unet: torch.nn.Module) -> bool:
    return _own(unet, "forward") is not None


@contextmanager
def suspended(unet: torch.nn.Module) -> Iterator[None]:
    found = [(layer, name, own) for layer in unet.modules() for name in METHODS if (own := _own(layer, name))]
    for layer, name, _ in found:
        delattr(layer, name)
    try:
        yield
    finally:
        for layer, name, own in found:
            setattr(layer, name, own)
