"""Rewriters propose other ways to say a passage. They see plain words, never prompt syntax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Passage:
    """The part of a prompt that brings up a memorized picture."""

    text: str
    # Its words in lower case, the most to blame first.
    triggers: tuple[str, ...] = ()


class RewriterError(Exception):
    """A rewriter has nothing to offer. The message says why, and is safe to show and to store."""


class Rewriter(Protocol):
    @property
    def name(self) -> str: ...

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        """Up to `count` passages of the same meaning. Slow work calls `check_cancelled`, which may raise."""
        ...
