"""What a user may choose for a job. The page, the API, infotext and the command line all come through here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import Refused

MAX_CANDIDATES = 100
MAX_PROMPT_LENGTH = 10_000
CHOICES = {
    "method": ("auto", "paper", "search", "pe", "pe-anchor"),
    "signal": ("auto", "magnitude", "masked"),
    "rewriter": ("auto", "chat", "local", "edits"),
    "on_risk": ("protect", "block", "report"),
}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -math.inf < value < math.inf


def _is_replay(value: Any) -> bool:
    texts = [*value, *value.values()] if isinstance(value, dict) else [None]
    return all(isinstance(text, str) and len(text) <= 2 * MAX_PROMPT_LENGTH for text in texts)


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "enabled": (lambda value: isinstance(value, bool), "true or false"),
    "false_alarms": (lambda value: _is_number(value) and 0 < value <= 0.5, "a number above 0 and at most 0.5"),
    "threshold": (lambda value: value is None or (_is_number(value) and 0 < value < 1e9), "a positive number or null"),
    "candidates": (
        lambda value: _is_number(value) and value in range(1, MAX_CANDIDATES + 1),
        f"a whole number from 1 to {MAX_CANDIDATES}",
    ),
    "replay": (_is_replay, "an object whose values are prompts"),
    **{key: (choices.__contains__, f"one of {', '.join(choices)}") for key, choices in CHOICES.items()},
}


@dataclass(frozen=True)
class Options:
    enabled: bool = False
    method: str = "auto"
    signal: str = "auto"
    false_alarms: float = 0.01
    threshold: float | None = None
    candidates: int = 25
    rewriter: str = "auto"
    on_risk: str = "protect"
    # Alternatives from an earlier image, each under the fingerprint of the prompt that it stood in for.
    replay: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, (accepts, expected) in _RULES.items():
            if not accepts(value := getattr(self, key)):
                raise Refused(f"PRSS option '{key}' must be {expected}, not {value!r:.60}.")
        object.__setattr__(self, "candidates", int(self.candidates))

    @property
    def delivers_copies(self) -> bool:
        """Whether an image that fails the final check is delivered with a warning, as the papers' methods do."""
        return self.on_risk == "report" or (self.on_risk == "protect" and self.method != "auto")

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Options":
        known = [option.name for option in fields(cls)]
        for key in values:
            if key not in known:
                raise Refused(f"PRSS has no option {key!r:.60}. Its options are {', '.join(known)}.")
        return cls(**values)
