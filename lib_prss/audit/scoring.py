"""Scores prompts as jobs do, but all on one noise, so that they share the empty prompt's row."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..detect.first_step import distinct_readings
from ..detect.signals import SIGNALS
from ..engine.forecast import forecast
from ..engine.guard import Guard
from ..model.batching import Predictor
from ..model.probe import Probe, prefetch
from ..model.protocol import Model
from .ranking import Result

CHUNK = 32


def chunks(prompts: Sequence[str], signal: str) -> list[Sequence[str]]:
    """The pieces of work between which an audit can stop."""
    size = 1 if SIGNALS[signal].renders else CHUNK
    return [prompts[start : start + size] for start in range(0, len(prompts), size)]


@torch.no_grad()
def calibrate_first(guard: Guard, model: Model, shape: Sequence[int]) -> None:
    guard.detector(Predictor(model), shape)


@torch.no_grad()
def score_chunk(guard: Guard, model: Model, shape: Sequence[int], prompts: Sequence[str]) -> list[Result]:
    # A probe remembers every text, so each chunk has its own.
    probe, results = Probe.seeded(Predictor(model), shape), []
    readings = [distinct_readings(model, prompt) for prompt in prompts]
    detector = guard.detector(probe.predictor, shape)
    reporter = replace(guard, options=replace(guard.options, on_risk="report"))
    prefetch((probe, text) for texts in readings for text in ["", *texts])
    for prompt, texts in zip(prompts, readings, strict=True):
        found = detector.detect(detector.scorer(probe, prompt), texts)
        # A LoRA can copy with an ordinary first step, so its prompts are sketched too.
        flagged = found.flagged or (bool(model.networks) and forecast(reporter, probe, prompt).verdict != "safe")
        results.append(Result(prompt, found.score, found.threshold, flagged))
    return results
