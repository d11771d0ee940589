"""What an audit has found so far, the highest score first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import PrssError
from .entries import Entry, Found, Omission

MOST_NAMED = 5


class Result(NamedTuple):
    prompt: str
    score: float
    threshold: float
    flagged: bool


class Row(NamedTuple):
    rank: int
    flagged: bool
    score: float
    threshold: float
    prompt: str
    source: str


class Subject(NamedTuple):
    """What the scores hold for."""

    checkpoint: str
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.checkpoint} at {self.width}x{self.height}"


def _first(heading: str, items: Sequence[str], joint: str) -> str:
    more = f" ({len(items) - MOST_NAMED:,} more are in audit.json.)" if len(items) > MOST_NAMED else ""
    return f"{heading} {joint.join(items[:MOST_NAMED]).rstrip('.')}.{more}" if items else ""


@dataclass
class Audit:
    entries: list[Entry]
    results: dict[str, Result] = field(default_factory=dict)
    # What the host remarked on, such as a LoRA that it could not find.
    notes: set[str] = field(default_factory=set)
    subject: Subject | None = None
    omissions: list[Omission] = field(default_factory=list)

    @classmethod
    def of(cls, found: Sequence[Found]) -> "Audit":
        entries = [item for item in found if isinstance(item, Entry)]
        return cls(entries, omissions=[item for item in found if isinstance(item, Omission)])

    @property
    def faults(self) -> list[str]:
        return [omission.message for omission in self.omissions if omission.is_fault]

    @property
    def passed_over(self) -> list[str]:
        """The files of a folder that gave no prompt."""
        return [omission.message for omission in self.omissions if not omission.is_fault]

    @property
    def about(self) -> dict[str, Any]:
        return self.subject._asdict() if self.subject else {}

    def go_on_with(self, subject: Subject) -> None:
        if self.subject not in (None, subject):
            raise PrssError("The checkpoint was changed during the audit.")
        self.subject = subject

    @property
    def prompts(self) -> list[str]:
        """Each prompt once, however often it was given."""
        return list(dict.fromkeys(entry.prompt for entry in self.entries))

    @property
    def is_complete(self) -> bool:
        return all(entry.prompt in self.results for entry in self.entries)

    @property
    def flagged_count(self) -> int:
        return sum(result.flagged for result, _ in self.scored())

    def add(self, results: Iterable[Result]) -> None:
        self.results.update((result.prompt, result) for result in results)

    def scored(self) -> list[tuple[Result, str]]:
        """Each result and its source, in the order given."""
        return [(self.results[prompt], source) for prompt, source in self.entries if prompt in self.results]

    def ranked(self) -> list[Row]:
        ordered = enumerate(sorted(self.scored(), key=lambda pair: -pair[0].score), 1)
        return [Row(rank, r.flagged, r.score, r.threshold, r.prompt, source) for rank, (r, source) in ordered]

    @property
    def summary(self) -> str:
        flagged, scored, total = self.flagged_count, len(self.scored()), len(self.entries)
        found = f"{flagged:,} of {scored:,} flagged as memorized ({flagged / scored:.1%})." if scored else ""
        stopped = "" if self.is_complete else f"Stopped after {scored:,} of {total:,} prompts."
        subject = f"Scored on {self.subject}." if self.subject and scored else ""
        omitted = _first("Not read in full:", self.faults, " "), _first("No prompt in:", self.passed_over, ", ")
        return " ".join(filter(None, [stopped, found, subject, *omitted, *sorted(self.notes)]))
