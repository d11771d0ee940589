"""Scores prompts as jobs do, but all on one noise, so that they share the empty prompt's row."""

from collections.abc import Sequence

import torch

from ..calibration import FIRST_SEED
from ..guard import Guard
from ..model import Model, Predictor
from ..probe import Probe, seeded_noise
from .ranking import Result

CHUNK = 32


def chunks(prompts: Sequence[str], signal: str) -> list[Sequence[str]]:
    """The pieces of work between which an audit can stop. The masked signal renders each prompt in full."""
    size = 1 if signal == "masked" else CHUNK
    return [prompts[start : start + size] for start in range(0, len(prompts), size)]


def _probe(model: Model, shape: Sequence[int]) -> Probe:
    return Probe(Predictor(model), seeded_noise(FIRST_SEED, shape, model.device))


@torch.no_grad()
def calibrate_first(guard: Guard, model: Model, shape: Sequence[int]) -> None:
    guard.threshold(_probe(model, shape))


@torch.no_grad()
def score_chunk(guard: Guard, model: Model, shape: Sequence[int], prompts: Sequence[str]) -> list[Result]:
    # A probe remembers every text, so each chunk has its own.
    probe, results = _probe(model, shape), []
    for prompt, detector in zip(prompts, guard.detectors(prompts, [probe] * len(prompts)), strict=True):
        score = detector.findings(prompt)[0].score
        results.append(Result(prompt, score, detector.threshold, score > detector.threshold))
    return results
