"""Scores texts on one probe, and tells whether they bring up a picture that is known to be memorized."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..model.batching import Text
from ..model.probe import Probe
from ..verify.trace import SAME_PICTURE, resemblance
from .signals import Score, Signal

# As a share of the threshold. First steps on one noise are always a little alike.
FAINTEST = 0.5


@dataclass(frozen=True)
class Scorer:
    probe: Probe
    signal: Signal
    score: Score
    threshold: float

    @classmethod
    def for_prompt(cls, probe: Probe, signal: Signal, prompt: str, threshold: float = math.inf) -> "Scorer":
        """It scores the prompt and any alternative to it alike."""
        return cls(probe, signal, signal.make_score(probe, probe.model.readings(prompt)[0]), threshold)

    def gaps(self, texts: Sequence[Text]) -> list[Tensor]:
        return [self.signal.counted(gap, self.probe.clean[""]) for gap in self.probe.gaps(list(dict.fromkeys(texts)))]

    def highest(self, texts: Sequence[Text]) -> float:
        return max(float(self.score(gap)) for gap in self.gaps(texts))

    def traces(self, texts: Sequence[Text]) -> tuple[Tensor, ...]:
        """The gaps over the threshold. Each outlines a picture."""
        return tuple(gap for gap in self.gaps(texts) if self.score(gap) > self.threshold)

    def risk(self, text: Text, traces: Sequence[Tensor]) -> float:
        """Up to 1, the text is under the threshold, and brings up no faint version of a trace."""
        (gap,) = self.gaps([text])
        strength, likeness = float(self.score(gap)) / self.threshold, resemblance(gap, traces)
        outline = min(likeness / SAME_PICTURE, likeness * strength / FAINTEST)
        # Under a LoRA a high score means little, since the threshold is the bare checkpoint's.
        return outline if traces and self.probe.model.networks else max(strength, outline)
