"""One call of the host's CFG denoiser, as far as all hosts agree."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from ....model.probe import Probe
from ....model.protocol import Condition, length
from .model import as_condition, padded, unmarked


def _row(cond: Any, row: int) -> Condition:
    return {key: rows[row] for key, rows in as_condition(cond).items()}


def _same(a: Condition, b: Condition) -> bool:
    return all(torch.equal(a[key], b[key].to(a[key])) for key in a)


class Call(ABC):
    """Rows are each image's AND parts in turn, and then each image's negative prompt."""

    # The predictions, once `receive` has them.
    output: Tensor

    def __init__(self, params: Any, parts_per_image: Sequence[int], sigmas: Tensor) -> None:
        self.params, self.denoiser, self.step, self.sigmas = params, params.denoiser, params.denoiser.step, sigmas
        ends = list(accumulate(parts_per_image, initial=0))
        self.rows = [range(start, stop) for start, stop in pairwise(ends)]
        self.negative_rows = range(ends[-1], ends[-1] + len(self.rows))

    @classmethod
    def listening(cls, on_denoised: Callable[[Any], None]) -> AbstractContextManager[None]:
        """Reports the host's predictions, where its own callback does not."""
        return nullcontext()

    @staticmethod
    def bookmark() -> Callable[[], None]:
        """Returns a way back to the present state of any random numbers that are this host's own."""
        return lambda: None

    @abstractmethod
    def receive(self, denoised: Any) -> bool:
        """Takes the host's predictions, if they are this call's."""

    @abstractmethod
    def predict(self, image: int, conditions: Sequence[Condition]) -> Tensor:
        """More rows for this image at this step."""

    @abstractmethod
    def latent(self, image: int) -> Tensor:
        """The image's noisy latent, as `clean + level * noise`."""

    @cached_property
    @abstractmethod
    def is_plain(self) -> bool:
        """Whether the host predicts just as a probe would."""

    @property
    @abstractmethod
    def scale(self) -> float: ...

    @property
    def level(self) -> float:
        return float(self.params.sigma[0])

    @property
    def output_is_noise(self) -> bool:
        """Whether `output` holds the noise and not the clean latent. That goes by the sampler, not the checkpoint."""
        return False

    def as_clean(self, image: int, prediction: Tensor) -> Tensor:
        return self.latent(image) - self.level * prediction if self.output_is_noise else prediction

    def predicted(self, image: int) -> Tensor:
        """The clean latent under the image's prompt."""
        return self.as_clean(image, self.output[self.rows[image][0]])

    def as_output(self, image: int, clean: Tensor) -> Tensor:
        return (self.latent(image) - clean) / self.level if self.output_is_noise else clean

    def condition(self, row: int) -> Condition:
        if row in self.negative_rows:
            return _row(self.params.text_uncond, self.negative_rows.index(row))
        return _row(self.params.text_cond, row)

    def replace(self, rows: Sequence[int], conditions: Sequence[Condition]) -> None:
        """Puts other conditions in these rows, padded as the host pads a batch."""
        for row, condition in zip(rows, conditions, strict=True):
            held = unmarked(self.condition(row))
            for key, values in padded(condition, length(held)).items():
                held[key].copy_(values)

    def in_place_of(self, row: int, condition: Condition) -> Condition:
        """The condition with the mark that a neighbour has put on this row, if any."""
        tokens = self.condition(row)["crossattn"]
        mark = tokens[: len(tokens) - len(unmarked(self.condition(row))["crossattn"])]
        return {**condition, "crossattn": torch.cat([mark, condition["crossattn"].to(mark)])}

    def overwrite(self, image: int, predictions: Tensor) -> None:
        """Puts other predictions in an image's rows, before the host guides with them."""
        skipped = self.skipped_negative(image)
        self.output[self.rows[image]] = predictions.to(self.output)
        if skipped:
            self.output[self.negative_rows[image]] = predictions[0]

    def skipped_negative(self, image: int) -> bool:
        """NGMS and skipped early CFG fill the negative row with a copy of the prompt's."""
        return torch.equal(self.output[self.negative_rows[image]], self.output[self.rows[image][0]])

    def answer(self, image: int, condition: Condition) -> Tensor | None:
        """The host's own prediction for this image under this condition, if it made one."""
        if self.denoiser.padded_cond_uncond or self.denoiser.padded_cond_uncond_v0:
            return None
        rows = [*self._own_rows(image), *([] if self.skipped_negative(image) else [self.negative_rows[image]])]
        return next((self.output[row].clone() for row in rows if _same(unmarked(self.condition(row)), condition)), None)

    def _own_rows(self, image: int) -> Sequence[int]:
        """The image's rows that hold one condition's prediction."""
        return self.rows[image]

    def is_at(self, image: int, probe: Probe) -> bool:
        """Whether this call denoises the probe's latent at its level, as txt2img's first can."""
        x = self.latent(image)
        if not self.is_plain or x.shape != probe.latent.shape or abs(self.level / probe.sigma - 1) > 1e-3:
            return False
        return torch.allclose(x.float(), probe.latent, rtol=5e-3)

    def guided(self, returned: Tensor, image: int) -> Tensor:
        """What the denoiser returns for an image, in the terms of `output`."""
        return returned[image]

    def adjust(self, returned: Tensor, image: int, change: Tensor) -> None:
        """Moves `guided` by that much, except where inpainting has just put the original back."""
        is_blended = self.denoiser.nmask is not None and not self.denoiser.mask_before_denoising
        returned[image] += (self.denoiser.nmask * change).view_as(change) if is_blended else change
