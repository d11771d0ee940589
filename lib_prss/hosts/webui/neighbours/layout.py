"""How one pass divides its frame."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from torch import Tensor

from ....model.protocol import Condition


class Window(NamedTuple):
    """A part of the frame. Its edges go from 0 to 1."""

    top: float
    bottom: float
    left: float
    right: float
    # Loads the LoRAs that draw it, if it has its own.
    prepare: Callable[[], None] = lambda: None

    def cut(self, latent: Tensor) -> Tensor:
        height, width = latent.shape[-2:]
        rows = slice(round(self.top * height), round(self.bottom * height))
        return latent[..., rows, round(self.left * width) : round(self.right * width)]


class Region(NamedTuple):
    """A prompt that a neighbour encodes and samples beside the job's own. `parts` are the host's, one for each AND."""

    prompt: str
    negative: str
    parts: Sequence[Any]


class Layout:
    """This one leaves the frame whole."""

    is_divided = False
    # The largest size that the U-Net is shown, if it sees each window apart.
    tile: tuple[int, int] | None = None
    # Whether each stretch between BREAKs draws a region on its own.
    splits_at_break = False
    # Networks that the neighbour loads in the course of a step.
    networks = ""

    def windows(self) -> list[Window]:
        """Known once a step has been drawn."""
        return []

    def regions(self, image: int) -> list[Region]:
        return []

    def replace(self, image: int, conditions: Sequence[Condition], negative: Condition | None) -> None:
        """Gives the parts of this image's regions other conditions, for the rest of the drawing."""

    def drawing(self) -> AbstractContextManager[None]:
        """Round each attempt at the pass."""
        return nullcontext()

    def before_step(self, lora_share: float) -> None:
        """The host is about to predict."""

    def after_step(self) -> None:
        """The host has predicted, and probes may follow."""

    def close(self) -> None:
        """The pass is drawn and checked."""
