"""Runs a method on prompts, judges its images, and sums them up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from ..engine.guard import Guard
from ..hosts.diffusers.model import DiffusersModel
from ..memory import Memory
from .methods import FLOOR, Method
from .quality import quality
from .sampler import Batch, Sampling
from .suite import Subject, Suite

MEASURES = ("copy", "similarity", "alignment", "quality", "delivered", "rows")
# A backward pass costs about two forward ones.
ROWS_WITH_GRADIENT = 3


@dataclass(frozen=True)
class Outcome:
    """One image. If it was withheld, it counts as no copy and has no similarity, alignment or quality."""

    subject: Subject
    seed: int
    image: Image | None
    measures: dict[str, float]


@contextmanager
def counting_rows(unet: torch.nn.Module) -> Iterator[list[int]]:
    rows: list[int] = []

    def count(_: torch.nn.Module, args: tuple[Any, ...]) -> None:
        rows.append(len(args[0]) * (ROWS_WITH_GRADIENT if torch.is_grad_enabled() else 1))

    with unet.register_forward_pre_hook(count):
        yield rows


@dataclass(frozen=True)
class Rig:
    model: DiffusersModel
    suite: Suite
    guard: Guard
    sampling: Sampling

    def measure(self, method: Method, setting: dict[str, Any], subject: Subject, seeds: Sequence[int]) -> list[Outcome]:
        """A prompt's seeds run as one batch. No method finds the search of another already done."""
        prompt = subject.plain if method is FLOOR else subject.prompt
        if prompt is None:
            return []
        with counting_rows(self.model.pipeline.unet) as rows:
            latents = method.run(
                Batch(self.model, [prompt] * len(seeds), seeds, self.sampling),
                replace(self.guard, memory=Memory()),
                **setting,
            )
        outcomes = []
        for seed, latent in zip(seeds, latents, strict=True):
            image = None if latent is None else self.model.decode(latent)
            measures = {"copy": 0.0, "delivered": float(image is not None), "rows": sum(rows) / len(seeds)}
            if image is not None:
                similarity = self.suite.similarity(image, subject)
                measures |= {"copy": float(similarity > self.suite.copy), "similarity": similarity}
                measures |= {"alignment": self.suite.alignment(image, subject), "quality": quality(image)}
                image.thumbnail((128, 128))
            outcomes.append(Outcome(subject, seed, image, measures))
        return outcomes


def mean(outcomes: Sequence[Outcome], measure: str) -> float:
    values = [outcome.measures[measure] for outcome in outcomes if measure in outcome.measures]
    return float(np.mean(values)) if values else float("nan")


def interval(outcomes: Sequence[Outcome], measure: str) -> tuple[float, float]:
    """The mean's 95% bootstrap interval. Whole prompts are resampled, since a prompt's seeds are alike."""
    by_prompt: dict[int, list[float]] = {}
    for outcome in outcomes:
        if measure in outcome.measures:
            by_prompt.setdefault(outcome.subject.number, []).append(outcome.measures[measure])
    if not by_prompt:
        return float("nan"), float("nan")
    sums, counts = np.array([(sum(values), len(values)) for values in by_prompt.values()]).T
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[draws].sum(1) / counts[draws].sum(1), [0.025, 0.975])
    return float(low), float(high)


def merit(outcomes: Sequence[Outcome]) -> float:
    """What tuning maximises, for every method alike."""
    return mean(outcomes, "alignment") - mean(outcomes, "similarity")
