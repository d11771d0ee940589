"""The random numbers that samplers and VAEs draw."""

from collections.abc import Callable, Iterable
from typing import Any

import torch


def bookmark(device: torch.device, own: Iterable[torch.Generator] = ()) -> Callable[[], None]:
    """Returns a way back to the present state of these generators, and of torch's on the CPU and on this device."""
    states = [(generator, generator.get_state()) for generator in (torch.default_generator, *own)]
    # CUDA, MPS and XPU each have a module of their name. DirectML draws on the CPU.
    module: Any = getattr(torch, device.type, None)
    which = [] if device.type == "mps" else [device]  # on AUTOMATIC1111's torch, MPS takes no argument
    on_device = module.get_rng_state(*which) if hasattr(module, "get_rng_state") else None

    def rewind() -> None:
        for generator, state in states:
            generator.set_state(state)
        if on_device is not None:
            module.set_rng_state(on_device, *which)

    return rewind
