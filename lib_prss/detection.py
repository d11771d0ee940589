"""Judges a prompt by its first step."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from .model import Model
from .probe import Probe, seeded_noise
from .rewriters.meaning import FUNCTION_WORDS
from .rewriters.syntax import Prompt, words_of
from .signals import make_signal
from .verification import SAME_PICTURE, resemblance

CLAUSES_SCORED = 2
SHORTEST_CLAUSE = 3
BEYOND_DOUBT = 2
SECOND_SEED = 0x5353_5250


def _content_words(text: str) -> int:
    return sum(word not in FUNCTION_WORDS for word in words_of(text))


def views(model: Model, prompt: str, signal: str) -> list[str]:
    """The texts to score for a prompt. Tags dull the signal, so `auto` also scores the longest clauses alone."""
    readings = model.readings(prompt)
    parsed = Prompt(prompt, model.names)
    clauses = list(dict.fromkeys(parsed.plain(span) for span in parsed.clauses()))
    if signal != "auto" or len(clauses) < 2:
        return readings
    longest = sorted(clauses, key=_content_words, reverse=True)[:CLAUSES_SCORED]
    return list(dict.fromkeys([*readings, *(text for text in longest if _content_words(text) >= SHORTEST_CLAUSE)]))


@dataclass(frozen=True, eq=False)
class Finding:
    text: str
    score: float
    gap: Tensor


class Detector:
    """Scores an image's prompt, and then any alternative to it, on that image's noise."""

    def __init__(self, probe: Probe, prompt: str, signal: str, threshold: float = math.inf) -> None:
        self.probe, self.signal, self.threshold = probe, signal, threshold
        self.score = make_signal(signal, probe, probe.model.readings(prompt)[0])

    def measure(self, texts: list[str]) -> list[Finding]:
        gaps = self.probe.gaps(texts)
        return [Finding(text, float(self.score(gap)), gap) for text, gap in zip(texts, gaps, strict=True)]

    def examine(self, texts: list[str]) -> list[Finding]:
        """As `measure`, but `auto` asks a second noise about a score that is only just over the threshold."""
        doubtful = (self.threshold, BEYOND_DOUBT * self.threshold) if self.signal == "auto" else (0, 0)
        return [self._second_look(f) if doubtful[0] < f.score < doubtful[1] else f for f in self.measure(texts)]

    @cached_property
    def _second_probe(self) -> Probe:
        return Probe(self.probe.predictor, seeded_noise(SECOND_SEED, self.probe.noise.shape, self.probe.model.device))

    def _second_look(self, found: Finding) -> Finding:
        """A memorized picture shows on any noise. What one noise happens to suggest does not, and is no trace."""
        (gap,) = self._second_probe.gaps([found.text])
        same_picture = resemblance(gap, [found.gap]) >= SAME_PICTURE
        return Finding(found.text, found.score if same_picture else min(found.score, float(self.score(gap))), gap)

    def findings(self, prompt: str) -> list[Finding]:
        """One for each view of the prompt, the highest score first."""
        return sorted(self.examine(views(self.probe.model, prompt, self.signal)), key=lambda found: -found.score)
