"""torch's own random numbers, which the forks' samplers and every VAE draw from."""

from collections.abc import Callable
from typing import Any

import torch


def bookmark(device: torch.device) -> Callable[[], None]:
    """Returns a way back to their present state, on the CPU and on this device."""
    # CUDA, MPS and XPU each have a module of their name. DirectML draws on the CPU.
    owners: list[Any] = [torch, getattr(torch, device.type, None)]
    states = [(owner, owner.get_rng_state()) for owner in owners if hasattr(owner, "get_rng_state")]

    def rewind() -> None:
        for owner, state in states:
            owner.set_rng_state(state)

    return rewind
