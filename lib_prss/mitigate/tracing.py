"""Tells which texts bring up a memorized picture. A risk of up to 1 is safe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from torch import Tensor

from ..detect.scoring import Scorer
from ..model.batching import Text
from ..model.probe import Probe
from ..verify.recall import Recall
from ..verify.trace import share_of

# A copy is hidden under so much noise that only its own trigger brings it back.
HEAVY_SIGMA = 14.6
# The share of what the user's prompt brings back that another text may.
HARMLESS = 0.15
LEAST_RESTORED = 0.02


@dataclass(frozen=True)
class Tracer:
    probe: Probe
    risk: Callable[[Text], float]

    @classmethod
    def by_first_step(cls, scorer: Scorer, traces: Sequence[Tensor]) -> "Tracer":
        return cls(scorer.probe, cache(lambda text: scorer.risk(text, traces)))

    @classmethod
    def by_copy(cls, recall: Recall, copy: Tensor, readings: Sequence[str]) -> "Tracer":
        """For a copy that was drawn although its first step gave no warning."""
        probe = recall.probe(copy, min(HEAVY_SIGMA, recall.predictor.model.sigma_max))

        @cache
        def restored(text: Text) -> float:
            return share_of(copy, probe.gaps([text])[0])

        return cls(probe, lambda text: restored(text) / (HARMLESS * max(LEAST_RESTORED, *map(restored, readings))))

    def risks(self, texts: Sequence[Text]) -> list[float]:
        self.probe.gaps(texts)  # in one batch
        return list(map(self.risk, texts))

    def is_safe(self, prompt: str) -> bool:
        return max(self.risks(self.probe.model.readings(prompt))) <= 1
