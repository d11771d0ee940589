"""Judges a prompt by its first step."""

import math
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from .errors import Refused
from .model import Model
from .probe import Probe, seeded_noise
from .signals import added_by_prompt, make_signal
from .text.meaning import FUNCTION_WORDS
from .text.syntax import WORD, Prompt
from .verification import SAME_PICTURE, resemblance

MOST_READINGS = 64
CLAUSES_SCORED = 2
SHORTEST_CLAUSE = 3
BEYOND_DOUBT = 2
SECOND_SEED = 0x5353_5250


def _weight(clause: str) -> float:
    """Roughly how much a clause says. A name counts double, and so that tags weigh little, small words not at all."""
    words = [word for word in WORD.findall(clause) if word.lower() not in FUNCTION_WORDS]
    unspaced = sum(unicodedata.east_asian_width(letter) == "W" for word in words for letter in word)
    return len(words) + sum(word.istitle() for word in words) + unspaced / 2


def views(model: Model, prompt: str, signal: str) -> list[str]:
    """The texts to score for a prompt. Tags dull the signal, so `auto` also scores the longest clauses alone."""
    readings = model.readings(prompt)
    if len(readings) > MOST_READINGS:
        raise Refused(f"PRSS checks up to {MOST_READINGS} texts a prompt. AND and [...] make more of {prompt!r:.60}.")
    parsed = Prompt(prompt, model.names)
    clauses = list(dict.fromkeys(parsed.plain(span) for span in parsed.clauses()))
    if signal != "auto" or len(clauses) < 2:
        return readings
    longest = sorted(clauses, key=_weight, reverse=True)[:CLAUSES_SCORED]
    return list(dict.fromkeys([*readings, *(text for text in longest if _weight(text) >= SHORTEST_CLAUSE)]))


@dataclass(frozen=True, eq=False)
class Finding:
    text: str
    score: float
    gap: Tensor


@dataclass(frozen=True, eq=False)
class NetworkEffect:
    # The picture that an overfitted LoRA draws whatever the prompt.
    trace: Tensor | None = None
    # A few-step LoRA, such as LCM's, makes every first step sharp, with another picture on each noise.
    sharpens: bool = False


NO_EFFECT = NetworkEffect()


class Detector:
    """Scores an image's prompt, and then any alternative to it, on that image's noise."""

    def __init__(
        self, probe: Probe, prompt: str, signal: str, threshold: float = math.inf, effect: NetworkEffect = NO_EFFECT
    ) -> None:
        self.probe, self.signal, self.threshold, self.effect = probe, signal, threshold, effect
        self.score = make_signal(signal, probe, probe.model.readings(prompt)[0])

    def _gaps(self, probe: Probe, texts: list[str]) -> list[Tensor]:
        gaps = probe.gaps(texts)
        return [added_by_prompt(gap, probe.clean[""]) for gap in gaps] if self.signal == "auto" else gaps

    def measure(self, texts: list[str]) -> list[Finding]:
        gaps = self._gaps(self.probe, texts)
        return [Finding(text, float(self.score(gap)), gap) for text, gap in zip(texts, gaps, strict=True)]

    def examine(self, texts: list[str]) -> list[Finding]:
        """As `measure`, but `auto` asks a second noise about a score that is only just over the threshold."""
        if self.signal != "auto":
            return self.measure(texts)
        certain = math.inf if self.effect.sharpens else BEYOND_DOUBT * self.threshold
        return [self._second_look(f) if self.threshold < f.score < certain else f for f in self.measure(texts)]

    @cached_property
    def _second_probe(self) -> Probe:
        return Probe(self.probe.predictor, seeded_noise(SECOND_SEED, self.probe.noise.shape, self.probe.model.device))

    def _second_look(self, found: Finding) -> Finding:
        """A memorized picture shows on any noise. What one noise happens to suggest does not, and is no trace."""
        (gap,) = self._gaps(self._second_probe, [found.text])
        likeness = resemblance(gap, [found.gap]) / SAME_PICTURE
        # Where every first step is sharp, a high score means nothing, and only the likeness counts.
        second_score = likeness * self.threshold if self.effect.sharpens else float(self.score(gap))
        return Finding(found.text, found.score if likeness >= 1 else min(found.score, second_score), gap)

    def settling_probe(self, prompt: str) -> Probe:
        """This probe, or a new one at the top noise level if a lower one leaves any doubt that the prompt is safe."""
        probe = self.probe
        if not probe.lower_sigma:
            return probe
        # A gap in predicted noise counts for less at a lower level, so the bar falls with it.
        bar = self.threshold * probe.sigma / probe.model.sigma_max
        is_clear = all(found.score <= bar for found in self.measure(views(probe.model, prompt, self.signal)))
        return probe if is_clear else Probe(probe.predictor, probe.noise)

    def findings(self, prompt: str) -> list[Finding]:
        """One for each view of the prompt, the highest score first."""
        return sorted(self.examine(views(self.probe.model, prompt, self.signal)), key=lambda found: -found.score)
