"""Starts from another noise, where it is the seed that leads to a memorized picture. No word has to change."""

from collections.abc import Iterator
from dataclasses import replace

from ..model.probe import Probe, prefetch
from ..verify.trace import share_of
from .plan import Plan, Problem

SEEDS_COMPARED = 8
# Far from the seeds of the job's other images.
STRIDE = 0x9E37_79B1
# If every first step holds more of the copy than this, the seed is not the cause.
MOST_HELD = 0.1


def reseed(problem: Problem) -> Iterator[Plan]:
    current, model, recall = problem.current, problem.model, problem.recall
    # Where a new seed has just failed, the words have their turn.
    before = problem.failed[-2].seed if len(problem.failed) > 1 else None
    if (copy := problem.missed) is None or current.seed != before:
        return
    problem.progress("trying other seeds")
    texts, first = current.texts(model, problem.request.prompt), SEEDS_COMPARED * len(problem.failed) + 1
    seeds = [(problem.request.seed + STRIDE * number) % 2**32 for number in range(first, first + SEEDS_COMPARED)]
    probes = {seed: Probe.seeded(recall.predictor, recall.shape, seed) for seed in seeds}
    with model.networks_at(current.lora_share):
        prefetch((probe, texts[0]) for probe in probes.values())
    # A first step too faint to be flagged still tells the seeds apart, now that the picture is known.
    held, seed = min((share_of(copy, probe.clean[texts[0]]), seed) for seed, probe in probes.items())
    if held <= MOST_HELD:
        yield replace(current, seed=seed, score=problem.scorer.highest(texts), safe=True)
