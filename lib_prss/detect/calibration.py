"""Learns from ordinary prompts how high a model's first steps normally score."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor

from ..model.batching import Predictor
from ..model.probe import FIRST_SEED, Probe, prefetch
from ..model.protocol import Model
from .scoring import Scorer
from .signals import Signal

PROMPTS_PER_NOISE = 4
# Encoded ahead, since on a small card the text encoder must be moved in for each turn. 80 MB for SDXL.
GROUPS_PER_TURN = 64
TAIL = 0.25
ROUNDING_ERROR = 1e-4


def measure(
    model: Model, shape: Sequence[int], prompts: Sequence[str], progress: Callable[[int, int], None], signal: Signal
) -> dict[str, Tensor]:
    groups = [prompts[start : start + PROMPTS_PER_NOISE] for start in range(0, len(prompts), PROMPTS_PER_NOISE)]
    scores: list[float] = []
    for number, group in enumerate(groups):
        progress(len(scores), len(prompts))
        if number % GROUPS_PER_TURN == 0:
            # A predictor keeps every text that it encodes, and there may be thousands.
            predictor, ahead = Predictor(model), chain(*groups[number : number + GROUPS_PER_TURN])
            predictor.encode(["", *(text for prompt in ahead for text in model.readings(prompt))])
        probe = Probe.seeded(predictor, shape, FIRST_SEED + number)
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
