"""What PRSS found and did for one image."""

from dataclasses import dataclass, field
from typing import Literal

# "flagged" is an image delivered at the user's wish although it may be a copy.
Verdict = Literal["safe", "protected", "flagged", "withheld"]


@dataclass(frozen=True)
class Trial:
    prompt: str
    score: float
    safe: bool


@dataclass(frozen=True)
class Alternative:
    """The prompt that one stage of sampling used in place of the user's."""

    stage: str
    prompt: str
    score: float
    anchored: bool
    # The fingerprint of the stage and the user's prompt.
    source: str


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    prompt: str
    score: float | None = None
    threshold: float | None = None
    magnitude: float | None = None
    resemblance: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    # The flagged passage's words in lower case, the most to blame first.
    triggers: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # Where in the frame the memorization lies, from 0 to 1, in rows. Too coarse to show the picture.
    heat: list[list[float]] = field(default_factory=list)
    note: str | None = None

    @property
    def summary(self) -> str:
        """The one line that most people read."""
        words = self.verdict.capitalize()
        if self.score is not None:
            words += f" (score {self.score:.3g}, threshold {self.threshold:.3g})"
        if self.verdict != "withheld" and self.alternatives:
            used = self.alternatives[0]
            words += f', drawn as "{used.prompt}"' if used.prompt != self.prompt else ", drawn from a changed embedding"
        return f"{words}. {self.note or ''}".strip()
