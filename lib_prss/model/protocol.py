"""All that the method needs from a host's model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from PIL.Image import Image
from torch import Tensor

# One encoded text: "crossattn" is tokens by width, and SDXL adds "vector".
Condition = dict[str, Tensor]


class Model(Protocol):
    """A loaded diffusion model. A noisy latent is `clean + sigma * noise`."""

    # The checkpoint, and every setting that moves its scores.
    identity: str
    # Lower-case words that are names to the host, such as embeddings.
    names: frozenset[str]
    sigma_max: float
    # How many rows may run at once.
    batch_rows: int
    device: torch.device

    @property
    def networks(self) -> str:
        """The LoRAs and other networks now applied, or an empty text."""
        ...

    def readings(self, prompt: str, is_negative: bool = False) -> list[str]:
        """Every text that sampling this prompt would encode, the first step's first. The same syntax gives as many."""
        ...

    def encode(self, texts: Sequence[str]) -> list[Condition]: ...

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        """The clean latent for each row. The conditions have one length."""
        ...

    def for_shape(self, shape: Sequence[int]) -> "Model":
        """The same model for latents of another size. SDXL is told the size along with the text."""
        ...

    def networks_at(self, share: float) -> AbstractContextManager[None]:
        """Applies the networks to the U-Net at this share of their weights. At 0 the checkpoint is bare."""
        ...

    def down_blocks(self) -> torch.nn.Module:
        """The U-Net's downward half, whose cross-attention the masked signal reads."""
        ...

    def count_tokens(self, text: str) -> int: ...


class PictureModel(Model, Protocol):
    """One that comes with its VAE."""

    @property
    def native_side(self) -> int:
        """Of the pictures that it was trained on."""
        ...

    def latent_of(self, picture: Image) -> Tensor: ...

    def decode(self, latent: Tensor) -> Image: ...


def latent_shape(width: int, height: int) -> tuple[int, int, int]:
    return 4, int(height) // 8, int(width) // 8


def stack(conditions: Sequence[Condition]) -> Condition:
    return {key: torch.stack([condition[key] for condition in conditions]) for key in conditions[0]}


def length(condition: Condition) -> int:
    return len(condition["crossattn"])
