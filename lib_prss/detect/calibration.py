"""Learns from ordinary prompts how high a model's first steps normally score."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..model.batching import Predictor
from ..model.probe import FIRST_SEED, Probe, prefetch
from ..model.protocol import Model
from .scoring import Scorer
from .signals import Signal

PROMPTS_PER_NOISE = 4
TAIL = 0.25
ROUNDING_ERROR = 1e-4


def measure(
    model: Model, shape: Sequence[int], prompts: Sequence[str], progress: Callable[[int, int], None], signal: Signal
) -> dict[str, Tensor]:
    scores = []
    for start in range(0, len(prompts), PROMPTS_PER_NOISE):
        progress(start, len(prompts))
        group = prompts[start : start + PROMPTS_PER_NOISE]
        # A predictor keeps every text that it encodes, and there may be thousands.
        probe = Probe.seeded(Predictor(model), shape, FIRST_SEED + start // PROMPTS_PER_NOISE)
        prefetch((probe, text) for prompt in group for text in ["", *model.readings(prompt)])
        scores += [Scorer.for_prompt(probe, signal, prompt).highest(model.readings(prompt)) for prompt in group]
    return {"scores": torch.tensor(scores)}


def threshold(scores: Tensor, false_alarms: float) -> float:
    """A score that at most this share of ordinary prompts exceeds, from an exponential fit to the sample's tail."""
    if false_alarms >= TAIL:
        return max(float(scores.quantile(1 - false_alarms)), ROUNDING_ERROR)
    start = scores.quantile(1 - TAIL)
    excess = scores[scores >= start] - start
    # A prompt of ours that this model happens to have memorized must not lift the threshold.
    decay = excess.clamp(max=4 * excess.median()).mean()
    # The sample is small, so the fit is taken two standard errors high.
    decay *= 1 + 2 / math.sqrt(len(excess))
    return max(float(start + decay * math.log(TAIL / false_alarms)), ROUNDING_ERROR)
