"""Scores prompts as jobs do, but all on one noise, so that they share the empty prompt's row."""

from collections.abc import Callable, Sequence

import torch

from ..detect.first_step import distinct_readings
from ..engine.guard import Guard
from ..errors import Refused
from ..model.batching import Predictor
from ..model.probe import FIRST_SEED, Probe, prefetch, seeded_noise
from ..model.protocol import Model
from ..verify.calibration import sketch
from .entries import Omission
from .ranking import Result
from .survey import Piece

# A LoRA may copy on some seeds only.
SKETCHES = 4
# As a share of the threshold. Tags can weaken the first step of a caption that still copies.
NEAR = 0.8


@torch.no_grad()
def calibrate_first(guard: Guard, model: Model, shape: Sequence[int]) -> None:
    guard.detector(Predictor(model), shape)


def _sketches_copy(guard: Guard, predictor: Predictor, shape: Sequence[int], prompt: str) -> bool:
    readings, device = predictor.model.readings(prompt), predictor.model.device
    noises = torch.stack([seeded_noise(FIRST_SEED + number, shape, device) for number in range(SKETCHES)])
    recall = guard.recall(predictor, shape, windows=SKETCHES)
    latents = sketch(predictor, readings[:1] * SKETCHES, noises, guard.check_cancelled)
    return max(recall.scores(list(latents), [readings] * SKETCHES)) > recall.threshold


@torch.no_grad()
def score_chunk(guard: Guard, model: Model, shape: Sequence[int], prompts: Sequence[str]) -> list[Result]:
    # A probe remembers every text, so each chunk has its own.
    probe, results = Probe.seeded(Predictor(model), shape), []
    readings = [distinct_readings(model, prompt) for prompt in prompts]
    detector = guard.detector(probe.predictor, shape)
    prefetch((probe, text) for texts in readings for text in ["", *texts])
    for prompt, texts in zip(prompts, readings, strict=True):
        found = detector.detect(detector.scorer(probe, prompt), texts)
        # A LoRA can copy with an ordinary first step, so its prompts are sketched too.
        is_doubtful = bool(model.networks) or (detector.confirms and found.score > NEAR * found.threshold)
        flagged = found.flagged or (is_doubtful and _sketches_copy(guard, probe.predictor, shape, prompt))
        results.append(Result(prompt, found.score, found.threshold, flagged))
    return results


def score_piece(
    guard: Guard, model: Model, shape: Sequence[int], piece: Piece[str], as_sampled: Callable[[str], str]
) -> dict[str, Result | Omission]:
    faults = dict[str, Omission]()
    for prompt in piece.questions:
        try:
            distinct_readings(model, as_sampled(prompt))
        except Refused as error:
            faults[prompt] = Omission(str(error))
    prompts = [prompt for prompt in piece.questions if prompt not in faults]
    results = score_chunk(guard, model, shape, [as_sampled(prompt) for prompt in prompts]) if prompts else []
    return {**faults, **{own: result._replace(prompt=own) for own, result in zip(prompts, results, strict=True)}}
