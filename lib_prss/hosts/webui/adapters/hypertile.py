"""The host's Hypertile draws a random tiling at every U-Net call. Our calls must not change what a job draws."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from modules import shared

from ..patching import swapped


def _enabled_layers() -> list[Any]:
    network = shared.sd_model.model
    layers = (network.get_submodule(name) for name in getattr(network, "__webui_hypertile_layers", ()))
    return [tiling for layer in layers if (tiling := getattr(layer, "__webui_hypertile_params")).enabled]


def is_on() -> bool:
    return bool(_enabled_layers())


@contextmanager
def suspended() -> Iterator[None]:
    with ExitStack() as stack:
        for tiling in _enabled_layers():
            stack.enter_context(swapped(tiling, "enabled", False))
        yield


def bookmark() -> Callable[[], None]:
    """Returns a way back to the present place in the sequence of tilings."""
    if not is_on():
        return lambda: None
    tilings = sys.modules["hypertile"].RNG_INSTANCE
    state = tilings.getstate()
    return lambda: tilings.setstate(state)
