"""Rewriters propose other ways to say a passage. They see plain words, never prompt syntax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ...prompts.words import lost_subjects, name_words, without_words


@dataclass(frozen=True)
class Passage:
    """The part of a prompt that brings up a memorized picture."""

    text: str
    # Its words in lower case, the most to blame first.
    triggers: tuple[str, ...] = ()
    # Those of them that must go if no rewording helps.
    dispensable: tuple[str, ...] = ()

    @property
    def remainder(self) -> str:
        return without_words(self.text, self.dispensable)

    @property
    def readings(self) -> list[str]:
        """What a rewrite may stand for. It may leave out a title that would have to go anyway, but not a subject."""
        untitled = without_words(self.remainder, name_words(self.text, containing=self.dispensable))
        shorter = (text for text in (self.remainder, untitled) if not lost_subjects(self.text, text))
        return list(dict.fromkeys([self.text, *shorter]))


class RewriterError(Exception):
    """A rewriter has nothing to offer. The message says why, and is safe to show and to store."""


class Rewriter(Protocol):
    @property
    def name(self) -> str: ...

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        """Up to `count` passages of the same meaning. Slow work calls `check_cancelled`, which may raise."""
        ...
