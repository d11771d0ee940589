"""One call that a pipeline makes to its U-Net, in the core's terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...model.protocol import Condition
from ...model.schedules import denoise
from .call_model import CallModel


class UNetCall:
    """With guidance, the batch has a row for each image's negative prompt, and then one for each prompt."""

    def __init__(self, model: CallModel, images: int, sample: Tensor, timestep: Tensor, inputs: dict[str, Any]) -> None:
        self.model, self.images, self.sample, self.timestep, self.inputs = model, images, sample, timestep, inputs
        self.added: dict[str, Tensor] = inputs["added_cond_kwargs"] or {}
        self.is_guided = len(sample) > images
        self.sigma = model.level_of(timestep)
        # Whatever the scheduler, the U-Net is given a latent of unit variance.
        self.latents = sample[:images].float() * (self.sigma**2 + 1) ** 0.5

    def rows(self, image: int) -> range:
        """The last is the prompt's."""
        return range(image, len(self.sample), self.images)

    def condition(self, row: int) -> Condition:
        vector = {"vector": self.added["text_embeds"][row]} if self.added else {}
        return {"crossattn": self.inputs["encoder_hidden_states"][row], **vector}

    def frame(self, row: int) -> Tensor | None:
        return self.added["time_ids"][row] if self.added else None

    def run(self, images: Sequence[int]) -> Tensor:
        """The output for the whole batch, with zeros in the rows of other images."""
        unet = self.model.pipeline.unet
        if len(images) == self.images:
            return unet(self.sample, self.timestep, **self.inputs)[0]
        output = torch.zeros_like(self.sample)
        if rows := [row for image in images for row in self.rows(image)]:
            own = {
                "encoder_hidden_states": self.inputs["encoder_hidden_states"][rows],
                "added_cond_kwargs": {name: values[rows] for name, values in self.added.items()} or None,
            }
            output[rows] = unet(self.sample[rows], self.timestep, **self.inputs | own)[0].to(output)
        return output

    def as_clean(self, image: int, output: Tensor) -> Tensor:
        return denoise(lambda _: output, self.latents[image], self.sigma, self.model.predicts_v)

    def as_output(self, image: int, clean: Tensor) -> Tensor:
        noise = (self.latents[image] - clean) / self.sigma
        return (noise - self.sigma * clean) / (self.sigma**2 + 1) ** 0.5 if self.model.predicts_v else noise
