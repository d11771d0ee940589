"""One call of the host's CFG denoiser, as its two callbacks show it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from modules.sd_samplers_timesteps import CFGDenoiserTimesteps
from torch import Tensor

from ...model import Condition
from . import hypertile
from .model import as_condition, as_host_cond


def _row(cond: Any, row: int) -> Condition:
    return {key: rows[row] for key, rows in as_condition(cond).items()}


def same(a: Condition, b: Condition) -> bool:
    return all(torch.equal(a[key], b[key].to(a[key])) for key in a)


class Call:
    """Rows are each image's AND parts in turn, and then each image's negative prompt."""

    # The predictions, once the host has made them.
    output: Tensor

    def __init__(self, params: Any, parts_per_image: Sequence[int]) -> None:
        self.params, self.denoiser, self.step = params, params.denoiser, params.denoiser.step
        ends = list(accumulate(parts_per_image, initial=0))
        self.rows = [range(start, stop) for start, stop in pairwise(ends)]
        self.negative_rows = range(ends[-1], ends[-1] + len(self.rows))
        # These samplers count timesteps and predict noise. The others count sigmas and predict the clean latent.
        self.in_timesteps = isinstance(self.denoiser, CFGDenoiserTimesteps)
        self.replaced: dict[int, Condition] = {}

    def condition(self, row: int) -> Condition:
        if row in self.negative_rows:
            return _row(self.params.text_uncond, self.negative_rows.index(row))
        return _row(self.params.text_cond, row)

    def replace(self, image: int, conditions: Sequence[Condition]) -> None:
        """Puts other conditions in an image's rows, padded as the host pads a batch."""
        for row, condition in zip(self.rows[image], conditions, strict=True):
            current = self.condition(row)
            self.replaced[row] = {key: values.clone() for key, values in current.items()}
            for key, values in current.items():
                new = condition[key][: len(values)]
                values[: len(new)], values[len(new) :] = new, new[-1]

    def skipped_negative(self, image: int) -> bool:
        """NGMS and skipped early CFG fill the negative row with a copy of the prompt's."""
        return torch.equal(self.output[self.negative_rows[image]], self.output[self.rows[image][0]])

    def answer(self, image: int, condition: Condition) -> Tensor | None:
        """The host's own prediction for this image under this condition, if it made one."""
        if self.denoiser.padded_cond_uncond or self.denoiser.padded_cond_uncond_v0:
            return None
        rows = [*self.rows[image], *([] if self.skipped_negative(image) else [self.negative_rows[image]])]
        return next((self.output[row].clone() for row in rows if same(self.condition(row), condition)), None)

    def predict(self, image: int, conditions: Sequence[Condition]) -> Tensor:
        """More rows for this image at this step."""
        rows = [self.rows[image][0]] * len(conditions)
        cond = as_host_cond(conditions, self.params.image_cond[rows])
        with hypertile.suspended():
            return self.denoiser.inner_model(self.params.x[rows], self.params.sigma[rows], cond=cond)

    def is_at(self, image: int, latent: Tensor, sigma: float) -> bool:
        """Whether this call denoises that latent at that level, as txt2img's first does under most samplers."""
        x, level = self.params.x[self.rows[image][0]], float(self.params.sigma[0])
        # Others, such as LCM's, rescale what the U-Net says.
        is_plain = type(self.denoiser.inner_model).__name__ in ("CompVisDenoiser", "CompVisVDenoiser")
        if not is_plain or hypertile.is_on() or x.shape != latent.shape or abs(level / sigma - 1) > 1e-3:
            return False
        return torch.allclose(x.float(), latent, rtol=5e-3)
