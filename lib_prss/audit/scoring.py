"""Scores prompts as jobs do, but all on one noise, so that they share the empty prompt's row."""

from collections.abc import Sequence

import torch

from ..calibration import FIRST_SEED
from ..detection import Detector, views
from ..guard import Guard
from ..model import Model, Predictor
from ..probe import Probe, prefetch, seeded_noise
from .ranking import Result

CHUNK = 32


def chunks(prompts: Sequence[str], signal: str) -> list[Sequence[str]]:
    """The pieces of work between which an audit can stop. The masked signal renders each prompt in full."""
    size = 1 if signal == "masked" else CHUNK
    return [prompts[start : start + size] for start in range(0, len(prompts), size)]


@torch.no_grad()
def score_chunk(guard: Guard, model: Model, shape: Sequence[int], prompts: Sequence[str]) -> list[Result]:
    # A probe remembers every text, so each chunk has its own.
    probe, signal = Probe(Predictor(model), seeded_noise(FIRST_SEED, shape, model.device)), guard.options.signal
    questions = [(probe, text) for prompt in prompts for text in ["", *views(model, prompt, signal)]]
    threshold = guard.threshold(probe)
    prefetch(questions)
    scores = [Detector(probe, prompt, signal, threshold).findings(prompt)[0].score for prompt in prompts]
    return [Result(prompt, score, threshold, score > threshold) for prompt, score in zip(prompts, scores, strict=True)]
