"""All that the method needs from a host, and the batching of calls to it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

# One encoded text: "crossattn" is tokens by width, and SDXL adds "vector".
Condition = dict[str, Tensor]


class Model(Protocol):
    """A loaded diffusion model. A noisy latent is `clean + sigma * noise`."""

    # The checkpoint, and every setting that moves its scores.
    identity: str
    # The LoRAs and other networks now applied, or "".
    networks: str
    # Lower-case words that are names to the host, such as embeddings.
    names: frozenset[str]
    sigma_max: float
    # How many rows may run at once.
    batch_rows: int
    device: torch.device

    def readings(self, prompt: str) -> list[str]:
        """Every text that sampling this prompt would encode, the first step's first."""
        ...

    def encode(self, texts: Sequence[str]) -> list[Condition]: ...

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        """The clean latent for each row. The conditions have one length."""
        ...

    def for_shape(self, shape: Sequence[int]) -> "Model":
        """The same model for latents of another size. SDXL is told the size along with the text."""
        ...

    def without_networks(self) -> AbstractContextManager[None]: ...

    def down_blocks(self) -> torch.nn.Module:
        """The U-Net's downward half, whose cross-attention the masked signal reads."""
        ...

    def count_tokens(self, text: str) -> int: ...


def denoise(network: Callable[[Tensor], Tensor], latents: Tensor, sigma: float, predicts_v: bool) -> Tensor:
    """The clean latent according to a network that predicts noise or velocity."""
    shrink = (sigma**2 + 1) ** -0.5
    output = network(latents * shrink).float()
    return shrink * (shrink * latents - sigma * output) if predicts_v else latents - sigma * output


def latent_shape(width: int, height: int) -> tuple[int, int, int]:
    return 4, int(height) // 8, int(width) // 8


def rows_at_once(shape: Sequence[int]) -> int:
    """A batch for work that sets its own: eight rows at 512x512. The predictor halves one that does not fit."""
    return max(2, min(32, 8 * 64 * 64 // (shape[-2] * shape[-1])))


def stack(conditions: Sequence[Condition]) -> Condition:
    return {key: torch.stack([condition[key] for condition in conditions]) for key in conditions[0]}


def length(condition: Condition) -> int:
    return len(condition["crossattn"])


class Predictor:
    """Runs a model on any number of rows, and encodes each text once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.encoded: dict[str, Condition] = {}

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        if new := [text for text in dict.fromkeys(texts) if text not in self.encoded]:
            self.encoded.update(zip(new, self.model.encode(new), strict=True))
        return [self.encoded[text] for text in texts]

    def predict(self, conditions: Sequence[Condition], latents: Sequence[Tensor], sigma: float) -> Tensor:
        clean: dict[int, Tensor] = {}
        while waiting := [row for row in range(len(conditions)) if row not in clean]:
            alike = [row for row in waiting if length(conditions[row]) == length(conditions[waiting[0]])]
            rows = alike[: self.model.batch_rows]
            try:
                batch = self.model.predict(
                    [conditions[r] for r in rows], torch.stack([latents[r] for r in rows]), sigma
                )
                clean.update(zip(rows, batch, strict=True))
            except RuntimeError as error:
                if len(rows) == 1 or "out of memory" not in str(error).lower():
                    raise
                self.model.batch_rows = len(rows) // 2
        return torch.stack([clean[row] for row in range(len(conditions))])
