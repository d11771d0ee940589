"""The bench's sampling: Euler on Karras's noise levels, by the pipeline or, for a rival's formula, step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from diffusers import EulerDiscreteScheduler
from torch import Tensor
from tqdm import tqdm

from ..engine.guard import Guard
from ..engine.image import ImageRecord
from ..engine.loop import open_stage
from ..hosts.diffusers.canvas import STAGE
from ..hosts.diffusers.model import DiffusersModel
from ..hosts.diffusers.protection import guarded
from ..hosts.diffusers.views import with_parts
from ..mitigate.plan import Request
from ..model.batching import Predictor, Text
from ..model.probe import Probe, prefetch, seeded_noise
from ..model.schedules import karras_sigmas, sample_euler
from ..report import Report


@dataclass(frozen=True)
class Sampling:
    steps: int = 20
    scale: float = 7.0
    negative: str = ""


class Batch:
    def __init__(self, model: DiffusersModel, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> None:
        self.model, self.prompts, self.seeds, self.sampling = model, prompts, seeds, sampling
        self.predictor = Predictor(model)
        self.noises = torch.stack([seeded_noise(seed, model.shape, model.device) for seed in seeds])
        self.probes = [Probe.first_step(self.predictor, noise) for noise in self.noises]
        self.sigmas = karras_sigmas(model.sigma_max, sampling.steps)

    def render(self) -> Tensor:
        """Unprotected latents."""
        return self._call(self._pipeline()).images

    def render_guarded(self, guard: Guard) -> tuple[Tensor, list[Report]]:
        output = self._call(guarded(self._pipeline(), guard))
        return output.images, output.reports

    def _pipeline(self) -> Any:
        config = self.model.pipeline.scheduler.config
        euler = EulerDiscreteScheduler.from_config(config, timestep_spacing="linspace", use_karras_sigmas=False)
        return with_parts(self.model.pipeline, scheduler=euler, progress_bar=partial(tqdm, disable=True))

    def _call(self, pipeline: Any) -> Any:
        return pipeline(
            list(self.prompts),
            negative_prompt=[self.sampling.negative] * len(self.prompts) if self.sampling.negative else None,
            width=self.model.width,
            height=self.model.height,
            sigmas=self.sigmas,
            guidance_scale=self.sampling.scale,
            generator=[torch.Generator().manual_seed(seed) for seed in self.seeds],
            latents=self.noises.to(pipeline.unet.dtype),
            output_type="latent",
        )

    def predict(self, texts: Sequence[Text], rows: Sequence[int], latents: Tensor, sigma: float) -> Tensor:
        """The first step goes through the probes, so that detection and sampling share their rows."""
        if all(latents[row].equal(self.probes[row].latent) for row in rows):
            questions = [(self.probes[row], text) for row, text in zip(rows, texts, strict=True)]
            prefetch(questions)
            return torch.stack([probe.clean[text] for probe, text in questions])
        return self.predictor.predict(texts, [latents[row] for row in rows], sigma)

    @torch.no_grad()
    def sample(self, step: Callable[[Tensor, float], Tensor]) -> Tensor:
        return sample_euler(step, self.noises, self.sigmas)

    @torch.no_grad()
    def open_images(self, guard: Guard) -> list[ImageRecord]:
        """Detects and plans, and draws nothing."""
        images, negative, scale = list(map(ImageRecord, self.prompts)), self.sampling.negative, self.sampling.scale
        pairs = zip(self.prompts, self.seeds, strict=True)
        open_stage(guard, STAGE, images, [Request(*pair, negative, scale < 1) for pair in pairs], self.probes)
        return images
