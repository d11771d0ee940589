"""The loop that the tab, the routes and the command all run: a survey's questions, answered piece by piece."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ..errors import Cancelled, PrssError
from .entries import Omission

Question = TypeVar("Question")
Result = TypeVar("Result")
MOST_NAMED = 5
HASH_LENGTH = 10
MISSING_LORA = "Lora not found: "


class Subject(NamedTuple):
    """What the scores hold for. Pictures may each have a size of their own."""

    checkpoint: str
    width: int | None = None
    height: int | None = None
    # As the WebUI writes it in parameters: the start of the file's SHA-256.
    model_hash: str | None = None

    def __str__(self) -> str:
        return f"{self.checkpoint} at {self.width}x{self.height}" if self.width else self.checkpoint


@dataclass(frozen=True)
class Piece(Generic[Question]):
    """Questions that are answered in one turn, under the same LoRA tags."""

    tags: str
    questions: Sequence[Question]


@dataclass
class Answers(Generic[Question, Result]):
    """An omission stands in for the result of a question that cannot be answered."""

    results: Mapping[Question, Result | Omission]
    subject: Subject | None = None
    notes: Sequence[str] = ()


def in_pieces(questions: Iterable[Question], tags_of: Callable[[Question], str], size: int) -> list[Piece[Question]]:
    groups = defaultdict(list)
    for question in questions:
        groups[tags_of(question)].append(question)
    return [Piece(tags, own[at : at + size]) for tags, own in groups.items() for at in range(0, len(own), size)]


@dataclass
class Survey(ABC, Generic[Question, Result]):
    # Of its files, and of what it counts.
    name: ClassVar[str]
    unit: ClassVar[str] = "picture"
    passed_over_heading: ClassVar[str] = "Not a picture:"

    # Each is asked once.
    questions: list[Question]
    omissions: list[Omission] = field(default_factory=list)
    results: dict[Question, Result] = field(default_factory=dict)
    failed: set[Question] = field(default_factory=set)
    # What the host remarked on, such as a LoRA that it could not find.
    notes: set[str] = field(default_factory=set)
    subject: Subject | None = None
    # From a typed prompt to what the host samples. A comment may hide a tag.
    as_sampled: Callable[[str], str] = str

    @abstractmethod
    def pieces(self) -> list[Piece[Question]]: ...

    def last_pieces(self) -> list[Piece[Question]]:
        """What is asked again once all results are in."""
        return []

    @abstractmethod
    def rows(self) -> Sequence[Any]:
        """The table, as named tuples."""

    @property
    @abstractmethod
    def flagged_count(self) -> int: ...

    @property
    @abstractmethod
    def finding(self) -> str:
        """What the results so far come to."""

    @property
    def conclusions(self) -> dict[str, Any]:
        """For programs, beside the table."""
        return {}

    def work_through(self, answer: Callable[[Piece], Answers], pieces: Iterable[Piece] | None = None) -> Iterator[None]:
        """Yields after each piece, and keeps what is done if `answer` is cancelled. By default it does them all."""
        with suppress(Cancelled):
            for round_of_pieces in (self.pieces, self.last_pieces) if pieces is None else (lambda: pieces,):
                for piece in round_of_pieces():
                    self.take(answers := answer(piece))
                    yield
                    if len(answers.results) < len(piece.questions):
                        return

    def take(self, answers: Answers[Question, Result]) -> None:
        if answers.subject and self.subject not in (None, answers.subject):
            raise PrssError("The checkpoint was changed before the work was done.")
        self.subject = answers.subject or self.subject
        self.notes.update(answers.notes)
        for question, result in answers.results.items():
            if isinstance(result, Omission):
                self.failed.add(question)
                self.omissions.append(result)
            else:
                self.results[question] = result

    @property
    def done(self) -> int:
        return len(self.results) + len(self.failed)

    @property
    def is_complete(self) -> bool:
        return self.done == len(self.questions)

    def _omitted(self, is_fault: bool) -> list[str]:
        return list(dict.fromkeys(omission.message for omission in self.omissions if omission.is_fault == is_fault))

    @property
    def faults(self) -> list[str]:
        return self._omitted(is_fault=True)

    @property
    def passed_over(self) -> list[str]:
        """The files of a folder that hold nothing to ask about."""
        return self._omitted(is_fault=False)

    @property
    def is_doubtful(self) -> bool:
        """Whether something was left unjudged, so that the survey cannot pass."""
        return bool(self.faults) or any(note.startswith(MISSING_LORA) for note in self.notes)

    @property
    def about(self) -> dict[str, Any]:
        return {key: value for key, value in self.subject._asdict().items() if value} if self.subject else {}

    def _first(self, heading: str, items: Sequence[str], joint: str) -> str:
        more = f" ({len(items) - MOST_NAMED:,} more are in {self.name}.json.)" if len(items) > MOST_NAMED else ""
        return f"{heading} {joint.join(items[:MOST_NAMED]).rstrip('.')}.{more}" if items else ""

    @property
    def summary(self) -> str:
        stopped = "" if self.is_complete else f"Stopped after {self.done:,} of {len(self.questions):,} {self.unit}s."
        found = [self.finding, f"Scored on {self.subject}." if self.subject else ""] if self.results else []
        faults = self._first("Not read in full:", [f"{fault.rstrip('.')}." for fault in self.faults], " ")
        passed_over = self._first(self.passed_over_heading, self.passed_over, ", ")
        return " ".join(filter(None, [stopped, *found, faults, passed_over, *sorted(self.notes)]))
