"""Samples a batch on any model, with or without the guard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...engine.guard import Guard
from ...engine.image import ImageRecord
from ...engine.loop import Drawing, draw_checked, open_stage
from ...engine.reporting import report
from ...mitigate.guidance import Step
from ...mitigate.plan import Plan, Request
from ...model.batching import Predictor, Text
from ...model.probe import Probe, prefetch, seeded_noise
from ...model.schedules import karras_sigmas, sample_euler
from ...options import check_length
from ...report import Report
from .model import DiffusersModel

STAGE = "base"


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

    def predict(self, texts: Sequence[Text], rows: Sequence[int], latents: Tensor, sigma: float) -> Tensor:
        """The first step goes through the probes, so that detection and sampling share their rows."""
        is_probed = all(latents[row].equal(self.probes[row].latent) for row in rows)
        if is_probed and self.model.lora_share == 1:
            questions = [(self.probes[row], text) for row, text in zip(rows, texts, strict=True)]
            prefetch(questions)
            return torch.stack([probe.clean[text] for probe, text in questions])
        return self.predictor.predict(texts, [latents[row] for row in rows], sigma)

    def guided(
        self, texts: Sequence[Text], negatives: Sequence[str], latents: Tensor, sigma: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Plain guidance, and its two predictions."""
        rows = list(range(len(latents)))
        q, n = self.predict([*texts, *negatives], rows + rows, latents, sigma).chunk(2)
        return n + self.sampling.scale * (q - n), q, n

    @torch.no_grad()
    def sample(self, step: Callable[[Tensor, float], Tensor]) -> Tensor:
        return sample_euler(step, self.noises, self.sigmas)

    def render(self) -> Tensor:
        """Unprotected latents."""
        negatives = [self.sampling.negative] * len(self.prompts)
        return self.sample(lambda latents, sigma: self.guided(self.prompts, negatives, latents, sigma)[0])

    @torch.no_grad()
    def open_images(self, guard: Guard) -> list[ImageRecord]:
        for prompt in self.prompts:
            check_length(prompt)
        images = [ImageRecord(prompt) for prompt in self.prompts]
        negative, scale = self.sampling.negative, self.sampling.scale
        requests = [
            Request(prompt, seed, negative, scale < 1) for prompt, seed in zip(self.prompts, self.seeds, strict=True)
        ]
        open_stage(guard, STAGE, images, requests, self.probes)
        return images

    @torch.no_grad()
    def render_guarded(self, guard: Guard) -> tuple[Tensor, list[Report]]:
        images = self.open_images(guard)
        latents = draw_checked(guard, BatchCanvas(self, guard, images), images)
        return latents, [report(guard, image) for image in images]


@dataclass(frozen=True)
class BatchCanvas:
    batch: Batch
    guard: Guard
    images: Sequence[ImageRecord]
    stage_names: tuple[str, ...] = (STAGE,)

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        if not wanted:
            return Drawing(self.batch.noises, None)
        noises = torch.stack(
            [image.noise([STAGE], own) for image, own in zip(self.images, self.batch.noises, strict=True)]
        )
        with self.batch.model.networks_at(lora_share):
            return Drawing(sample_euler(self._step, noises, self.batch.sigmas), STAGE)

    def _step(self, latents: Tensor, sigma: float) -> Tensor:
        batch, stages = self.batch, [image.stages[STAGE] for image in self.images]
        plans = [stage.plan or Plan(stage.request.prompt) for stage in stages]
        texts = [plan.text(prompt, plan.prompt) for plan, prompt in zip(plans, batch.prompts, strict=True)]
        negatives = ["" if plan.drops_negative else batch.sampling.negative for plan in plans]
        guided, q, n = batch.guided(texts, negatives, latents, sigma)

        def one(text: str, row: int) -> Tensor:
            return n[row] if text == negatives[row] else batch.predict([text], [row], latents, sigma)[0]

        for row, stage in enumerate(stages):
            if stage.plan and (guidance := self.guard.method.guidance(stage.plan)):
                p, u = partial(one, stage.request.prompt, row), partial(one, "", row)
                guided[row] = guidance(Step(guided[row], q[row], p, u, batch.sampling.scale, stage.risk))
        return guided
