"""Extensions such as ControlNet replace methods of the loaded U-Net's layers. Probes must see the checkpoint alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

METHODS = ("forward", "_forward")
# The host's Hypertile stays on a layer when it is switched off.
HYPERTILE = "__webui_hypertile_params"


def _own(owner: object, name: str) -> object:
    """What has replaced the class's method on this object. An extension that is done may leave the original there."""
    method = vars(owner).get(name)
    return None if getattr(method, "__func__", None) is getattr(type(owner), name, None) is not None else method


def _replaced(unet: torch.nn.Module) -> list[tuple[object, str]]:
    # A job asks this several times. `modules()` is ten times as slow, since it spells out each layer's path.
    layers = [unet]
    for layer in layers:
        layers += [child for child in layer._modules.values() if child is not None]
    touched = (layer for layer in dict.fromkeys(layers) if not vars(layer).keys().isdisjoint(METHODS))
    return [(layer, name) for layer in touched for name in METHODS if _own(layer, name)]


def are_on(unet: torch.nn.Module) -> bool:
    return any(not hasattr(layer, HYPERTILE) for layer, _ in _replaced(unet))


@contextmanager
def suspended(unet: torch.nn.Module) -> Iterator[None]:
    found = [(layer, name, vars(layer).pop(name)) for layer, name in _replaced(unet)]
    try:
        yield
    finally:
        for layer, name, method in found:
            vars(layer)[name] = method
