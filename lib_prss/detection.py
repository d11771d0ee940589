"""Judges a prompt by its first step."""

from dataclasses import dataclass

from torch import Tensor

from .model import Model
from .probe import Probe
from .rewriters.meaning import FUNCTION_WORDS
from .rewriters.syntax import Prompt, words_of
from .signals import make_signal

CLAUSES_SCORED = 2
SHORTEST_CLAUSE = 3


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

    def __init__(self, probe: Probe, prompt: str, signal: str) -> None:
        self.probe, self.signal = probe, signal
        self.score = make_signal(signal, probe, probe.model.readings(prompt)[0])

    def examine(self, texts: list[str]) -> list[Finding]:
        gaps = self.probe.gaps(texts)
        return [Finding(text, float(self.score(gap)), gap) for text, gap in zip(texts, gaps, strict=True)]

    def findings(self, prompt: str) -> list[Finding]:
        """One for each view of the prompt, the highest score first."""
        return sorted(self.examine(views(self.probe.model, prompt, self.signal)), key=lambda found: -found.score)
