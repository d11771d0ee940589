"""Starts from another noise, where it is the seed that leads to a memorized picture. No word has to change."""

from collections.abc import Iterator
from dataclasses import replace

from ..model.probe import seeded_noise
from ..verify.calibration import sketch
from .plan import Plan, Problem

SEEDS_SKETCHED = 2
# Far from the seeds of the job's other images.
STRIDE = 0x9E37_79B1


def reseed(problem: Problem) -> Iterator[Plan]:
    current, model, recall = problem.current, problem.model, problem.recall
    # Where a new seed has just failed, the words have their turn.
    before = problem.failed[-2].seed if len(problem.failed) > 1 else None
    if problem.missed is None or current.seed != before:
        return
    texts = current.texts(model, problem.request.prompt)
    for number in range(1, SEEDS_SKETCHED + 1):
        seed = (problem.request.seed + STRIDE * (SEEDS_SKETCHED * len(problem.failed) + number)) % 2**32
        noise = seeded_noise(seed, recall.shape, model.device)
        with model.networks_at(current.lora_share):
            (latent,) = sketch(
                recall.predictor, texts[:1], noise[None], lambda: problem.progress("trying another seed")
            )
        if recall.scores([latent], [texts])[0] <= recall.threshold:
            yield replace(current, seed=seed, score=problem.scorer.highest(texts), safe=True)
