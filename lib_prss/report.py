"""What PRSS found and did for one image."""

from dataclasses import dataclass, field
from typing import Literal

from .prompts.words import lost_subjects

# "flagged" is an image delivered at the user's wish although it may be a copy.
Verdict = Literal["safe", "protected", "flagged", "withheld"]


@dataclass(frozen=True)
class Trial:
    prompt: str
    score: float
    safe: bool
    # As in an alternative.
    blend: float = 1.0
    lora_share: float = 1.0
    seed: int | None = None


@dataclass(frozen=True)
class Alternative:
    """What one stage of sampling used in place of the user's request."""

    stage: str
    prompt: str
    score: float
    anchored: bool
    # The fingerprint of the stage and the user's prompt.
    source: str
    # How far the embedding of the user's prompt was moved towards that of `prompt`. At 1, `prompt` itself was drawn.
    blend: float = 1.0
    # The share of their weights at which LoRAs were applied.
    lora_share: float = 1.0
    drops_negative: bool = False
    # Of the noise that stood in for the image's own.
    seed: int | None = None
    # Whether guidance was cut to a third.
    softened: bool = False

    def changes(self, prompt: str) -> list[str]:
        """In plain words, each to follow "drawn"."""
        lost = " and ".join(lost_subjects(prompt, self.prompt))
        made = {
            f'as "{self.prompt}"': self.prompt != prompt and self.blend == 1,
            f'{self.blend:.0%} of the way to "{self.prompt}"': self.blend < 1,
            f'with the subject itself, "{lost}", giving way': bool(lost),
            f"with LoRAs at {self.lora_share:.0%} of their weight": self.lora_share < 1,
            "from another seed": self.seed is not None,
            "at a lower CFG scale": self.softened,
            "without the negative prompt": self.drops_negative,
        }
        return [words for words, was_made in made.items() if was_made] or ["with its embedding or guidance changed"]


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    prompt: str
    score: float | None = None
    threshold: float | None = None
    magnitude: float | None = None
    resemblance: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    # The flagged passage's suspect words in lower case, the most to blame first.
    triggers: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # Where in the frame the memorization lies, from 0 to 1, in rows. Too coarse to show the picture.
    heat: list[list[float]] = field(default_factory=list)
    note: str | None = None
    # How much of the finished picture the model knows by heart. None if no picture was checked.
    recall: float | None = None
    recall_threshold: float | None = None
    # Where the hires pass has a prompt of its own.
    hires_prompt: str | None = None
    # The one that the prompt's score, the triggers, the trials and the map are from.
    stage: str = "base"
    # To the nearest of the user's reference pictures, if there are any.
    reference_similarity: float | None = None
    reference_threshold: float | None = None

    def has_own_prompt(self, stage: str) -> bool:
        return self.hires_prompt is not None and stage.startswith("hires")

    def prompt_of(self, stage: str) -> str:
        return str(self.hires_prompt) if self.has_own_prompt(stage) else self.prompt

    @property
    def summary(self) -> str:
        """The one line that most people read."""
        words, figures = self.verdict.capitalize(), []
        if self.recall is not None:
            figures.append(f"picture {self.recall:.3g}, limit {self.recall_threshold:.3g}")
        if self.score is not None:
            figures.append(f"prompt {self.score:.3g}, threshold {self.threshold:.3g}")
        words += f" ({'; '.join(figures)})" if figures else ""
        if self.verdict != "withheld" and self.alternatives:
            used = self.alternatives[0]
            words += ", its hires pass drawn " if self.has_own_prompt(used.stage) else ", drawn "
            words += " and ".join(used.changes(self.prompt_of(used.stage)))
        return f"{words}. {self.note or ''}".strip()
