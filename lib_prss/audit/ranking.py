"""The audit: which prompts a model has memorized, the highest score first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..picture_files import SUFFIXES
from .entries import Entry, Found, Omission
from .survey import Answers, Piece, Survey, in_pieces
from .tags import tags_of, with_tags

CHUNK = 32
OF_PICTURES = "Pictures were read for their prompts alone. To judge them, use Finished pictures or prss pictures."
WILDCARD = re.compile(r"__[\w/*-]{1,200}__|\{[^{}|]*\|")
OF_WILDCARDS = "Wildcards were scored as typed. What they stand for was not checked."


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


@dataclass
class Audit(Survey[str, Result]):
    name, unit, passed_over_heading = "audit", "prompt", "No prompt in:"

    entries: list[Entry] = field(default_factory=list)
    signal: str = "auto"

    @classmethod
    def of(cls, found: Sequence[Found], signal: str = "auto", tags: str = "") -> "Audit":
        """`tags` are for every prompt that does not name the same LoRA itself."""
        entries = [item for item in found if isinstance(item, Entry)]
        entries = [entry._replace(prompt=with_tags(tags, entry.prompt)) for entry in entries] if tags else entries
        omissions = [item for item in found if isinstance(item, Omission)]
        audit = cls(list(dict.fromkeys(entry.prompt for entry in entries)), omissions, entries=entries, signal=signal)
        audit.notes.update(OF_PICTURES for entry in entries if entry.source.lower().endswith(SUFFIXES))
        audit.notes.update(OF_WILDCARDS for entry in entries if WILDCARD.search(entry.prompt))
        return audit

    def pieces(self) -> list[Piece[str]]:
        # The masked signal renders each prompt in full.
        size = 1 if self.signal == "masked" else CHUNK
        return in_pieces(self.questions, lambda prompt: tags_of(self.as_sampled(prompt)), size)

    def take(self, answers: Answers[str, Result]) -> None:
        """A fault is told by where its prompt is from."""
        faults = {prompt: fault for prompt, fault in answers.results.items() if isinstance(fault, Omission)}
        sources = {e.prompt: e.source for e in reversed(self.entries) if e.prompt in faults} if faults else {}
        named = {prompt: Omission(f"{source}: {faults[prompt].message}") for prompt, source in sources.items()}
        super().take(replace(answers, results={**answers.results, **named}))

    def scored(self) -> list[tuple[Result, str]]:
        """Each result and its source, in the order given."""
        return [(self.results[e.prompt], e.source) for e in self.entries if e.prompt in self.results]

    def rows(self) -> list[Row]:
        ordered = enumerate(sorted(self.scored(), key=lambda pair: (not pair[0].flagged, -pair[0].score)), 1)
        return [Row(rank, r.flagged, r.score, r.threshold, r.prompt, source) for rank, (r, source) in ordered]

    @property
    def flagged_count(self) -> int:
        return sum(result.flagged for result, _ in self.scored())

    @property
    def finding(self) -> str:
        flagged, scored = self.flagged_count, len(self.scored())
        return f"{flagged:,} of {scored:,} flagged as memorized ({flagged / scored:.1%})."

    @property
    def conclusions(self) -> dict[str, Any]:
        return {"prompts": len(self.entries)}
