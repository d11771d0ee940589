"""Learns from quick renders of ordinary prompts how much noise recall needs, and how high it normally runs."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from ..model.batching import Predictor, Text
from ..model.probe import FIRST_SEED, seeded_noise
from ..model.protocol import Model
from ..model.schedules import sample_euler
from .recall import Recall

SKETCHES = 24
SKETCH_SIGMAS = (5.0, 1.7, 0.5, 0.0)
SIGMAS = (2.5, 3.5, 5.0, 7.0)
# The noise is enough once the median ordinary picture scores under this.
ORDINARY = 0.12
# Sketches are unguided and bare. Finished pictures score higher, above all under a healthy LoRA.
MARGIN = 0.09
DEVIATIONS_PER_MAD = 1.4826


def sketch(predictor: Predictor, texts: Sequence[Text], noises: Tensor, progress: Callable[[], None]) -> Tensor:
    """Four steps without guidance."""

    def denoise(latents: Tensor, sigma: float) -> Tensor:
        progress()
        return predictor.predict(texts, list(latents), sigma)

    return sample_euler(denoise, noises, [predictor.model.sigma_max, *SKETCH_SIGMAS])


def measure(
    model: Model, shape: Sequence[int], prompts: Sequence[str], progress: Callable[[int, int], None]
) -> dict[str, Tensor]:
    texts = [model.readings(prompts[number * len(prompts) // SKETCHES])[0] for number in range(SKETCHES)]
    noises = torch.stack([seeded_noise(FIRST_SEED + number, shape, model.device) for number in range(SKETCHES)])
    predictor, rounds = Predictor(model), len(SKETCH_SIGMAS) + len(SIGMAS)
    done = iter(range(rounds))
    latents = list(sketch(predictor, texts, noises, lambda: progress(next(done), rounds)))
    for sigma in SIGMAS:
        progress(next(done), rounds)
        scores = torch.tensor(Recall(predictor, shape, sigma, math.inf).scores(latents, [[text] for text in texts]))
        if scores.median() <= ORDINARY:
            break
    return {"scores": scores, "sigma": torch.tensor([sigma])}


def threshold(scores: Tensor, false_alarms: float) -> float:
    """From medians, since some of the sketches may be copies."""
    middle = scores.median()
    deviation = DEVIATIONS_PER_MAD * float((scores - middle).abs().median())
    return float(middle) + MARGIN - NormalDist(0, 1).inv_cdf(false_alarms) * deviation
