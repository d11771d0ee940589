"""Lowers the weight of LoRAs that know the picture which the checkpoint alone does not."""

from collections.abc import Iterator
from dataclasses import replace

from .plan import Plan, Problem

SHARES = (0.7, 0.5, 0.35, 0.2, 0.0)


def lower_lora_weight(problem: Problem) -> Iterator[Plan]:
    model, recall, current = problem.model, problem.recall, problem.current
    if not model.networks or not current.lora_share:
        return
    readings = model.readings(problem.request.prompt)
    # A flagged first step shows the memorized picture as well as a finished copy does.
    probe = problem.scorer.probe
    probe.gaps(readings)
    pictures = [probe.clean[text] for text in readings] if problem.copy is None else [problem.copy]
    probe.predictor.encode(readings)

    def recalled_at(share: float) -> float:
        problem.progress(f"trying LoRAs at {share:.0%} of their weight")
        with model.networks_at(share):
            return max(recall.scores(pictures, [readings] * len(pictures)))

    if (bare := recalled_at(0)) > recall.threshold:
        return
    # A weight that only just passes still draws the picture's outline.
    bar = (bare + recall.threshold) / 2
    for share in SHARES:
        if share < current.lora_share and (not share or recalled_at(share) <= bar):
            yield replace(current, lora_share=share, score=problem.scorer.highest(readings), safe=True)
