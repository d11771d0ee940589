"""Runs a model on any number of rows, and encodes each text once."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from .protocol import Condition, Model, length


class Derived(Protocol):
    """A condition that nobody could type, such as a blend of two texts."""

    def __hash__(self) -> int: ...

    def condition(self, predictor: "Predictor") -> Condition: ...


Text = str | Derived
# As CUDA and MPS, CUDA's asynchronous allocator, DirectML, and the WebUI's default attention word it.
OUT_OF_MEMORY = ("out of memory", "allocation on device", "not enough gpu video memory", "not enough memory")


def is_out_of_memory(error: RuntimeError) -> bool:
    return any(words in str(error).lower() for words in OUT_OF_MEMORY)


def rows_at_once(shape: Sequence[int]) -> int:
    """A batch for work that sets its own: eight rows at 512x512. The predictor halves one that does not fit."""
    return max(2, min(32, 8 * 64 * 64 // (shape[-2] * shape[-1])))


class Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.encoded: dict[str, Condition] = {}

    def encode(self, texts: Sequence[Text]) -> list[Condition]:
        if new := [text for text in dict.fromkeys(texts) if isinstance(text, str) and text not in self.encoded]:
            self.encoded.update(zip(new, self.model.encode(new), strict=True))
        return [self.encoded[text] if isinstance(text, str) else text.condition(self) for text in texts]

    def embed(self, texts: Sequence[str]) -> Tensor:
        """One vector for each text: the mean over its tokens and the end mark."""
        pairs = zip(texts, self.encode(texts), strict=True)
        return torch.stack([c["crossattn"][1 : self.model.count_tokens(text) + 2].float().mean(0) for text, c in pairs])

    def predict(self, texts: Sequence[Text], latents: Sequence[Tensor], sigma: float) -> Tensor:
        conditions = self.encode(texts)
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
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self.model.batch_rows = len(rows) // 2
        return torch.stack([clean[row] for row in range(len(conditions))])
