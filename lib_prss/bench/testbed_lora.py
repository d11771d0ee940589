"""The testbed with one of its LoRAs applied, as a WebUI would apply it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from ..hosts.diffusers.model import DiffusersModel
from .testbed.export import lora_name


class WithLora(DiffusersModel):
    """It changes the pipeline's weights, so the pipeline must be its own."""

    networks = ""

    def __init__(self, pipeline: Any, file: Path, weight: float = 1.0) -> None:
        super().__init__(pipeline)
        self.networks, state = f"{file.stem} {weight}", load_file(file)
        self.changes = []
        for name, layer in pipeline.unet.named_modules():
            if (
                isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
                and f"{(key := lora_name(name))}.lora_up.weight" in state
            ):
                up, down = (state[f"{key}.lora_{half}.weight"].float().flatten(1) for half in ("up", "down"))
                self.changes.append((layer, layer.weight.detach().clone(), weight * (up @ down).view_as(layer.weight)))
        self._apply(1.0)

    @torch.no_grad()
    def _apply(self, share: float) -> None:
        self.lora_share = share
        for layer, bare, change in self.changes:
            layer.weight.copy_(bare + share * change)

    @contextmanager
    def networks_at(self, share: float) -> Iterator[None]:
        former = self.lora_share
        self._apply(share)
        try:
            yield
        finally:
            self._apply(former)
