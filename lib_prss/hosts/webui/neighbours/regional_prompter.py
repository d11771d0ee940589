"""Regional Prompter gives each region a stretch between BREAKs, or in Latent mode one between ANDs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....errors import Refused
from ..adapters.model import loaded_loras
from .layout import Layout, Window

HALVES = [Window(0, 0.5, 0, 1), Window(0.5, 1, 0, 1), Window(0, 1, 0, 0.5), Window(0, 1, 0.5, 1)]
# As its list of weights, this leaves the LoRAs as they are.
HANDS_OFF: list[dict[str, float]] = [{}]


def _round(mask: Any) -> Window:
    (height, width), (rows, columns) = mask.shape, mask.nonzero().T.tolist()
    return Window(min(rows) / height, (max(rows) + 1) / height, min(columns) / width, (max(columns) + 1) / width)


class RegionalPrompter(Layout):
    is_divided = True

    def __init__(self, script: Any) -> None:
        self.script, self.splits_at_break = script, script.calc != "Latent"
        # In Latent mode it deals out LoRA weights by counting calls of the U-Net and of the text encoder.
        self.dealer = sys.modules["scripts.latent"].regioner if script.calc == "Latent" and loaded_loras() else None
        if self.dealer:
            if "modules_forge" in sys.modules:
                raise Refused("On this host, PRSS cannot judge LoRAs in Regional Prompter's Latent mode.")
            self.weights, self.text_weights = self.dealer.u_llist, self.dealer.te_llist

    def windows(self) -> list[Window]:
        mode = self.script.mode
        if mode == "Mask":
            return [_round(mask[0]) for mask in self.script.regmasks if mask.any()]
        if mode not in ("Horizontal", "Vertical"):  # the regions form as the picture does
            return HALVES
        cells = [((outer.st, outer.ed), (cell.st, cell.ed)) for outer in self.script.aratios for cell in outer.cols]
        return [Window(*outer, *inner) if mode == "Horizontal" else Window(*inner, *outer) for outer, inner in cells]

    @contextmanager
    def drawing(self) -> Iterator[None]:
        self.after_step()
        try:
            yield
        finally:
            self.after_step()

    def before_step(self, lora_share: float) -> None:
        if self.dealer:
            self.dealer.u_llist = [{name: lora_share * w for name, w in region.items()} for region in self.weights]

    def after_step(self) -> None:
        """Probes get each LoRA at the highest weight that any region has."""
        if self.dealer:
            self.dealer.u_llist = self.dealer.te_llist = HANDS_OFF
            for net in loaded_loras():
                net.unet_multiplier = max(region.get(net.name, 0) for region in self.weights)
                net.te_multiplier = max(region.get(net.name, 0) for region in self.text_weights)

    def close(self) -> None:
        if self.dealer:
            self.dealer.u_llist, self.dealer.te_llist = self.weights, self.text_weights
