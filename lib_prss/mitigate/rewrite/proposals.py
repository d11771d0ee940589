"""Asks the chosen rewriter for candidates, and falls back on the built-in edits."""

from collections.abc import Callable
from dataclasses import replace

from ...memory import Memory
from ...prompts.meaning import Meaning
from ...prompts.syntax import as_plain_words
from . import Passage, Rewriter, RewriterError
from .edits import EditsRewriter

# Where joining the trigger and one lead-in both fail, further lead-ins only hide it from the first step.
EDITS_IN_RESERVE = 4


def usable(original: str, texts: list[str]) -> list[str]:
    """The distinct texts, as plain words, that have roughly the original's length."""
    plain = (as_plain_words(text, original) for text in texts)
    distinct = {text.lower(): text for text in plain if 0 < len(text) <= 2 * len(original) + 80}
    return [text for key, text in distinct.items() if key != original.lower()]


class Proposer:
    """One job's source of candidates. A rewriter that fails is not asked again in that job."""

    def __init__(self, rewriter: Rewriter, count: int, memory: Memory, check_cancelled: Callable[[], None]) -> None:
        self.rewriter, self.count, self.memory, self.check_cancelled = rewriter, count, memory, check_cancelled
        self.failure: str | None = None

    @property
    def source(self) -> tuple[Rewriter, int]:
        """What the next proposals will come from."""
        return EditsRewriter() if self.failure else self.rewriter, self.count

    def likeliest(self, passage: Passage) -> list[str]:
        """The first proposal, where it is known without asking a language model."""
        return self._edits(passage, 1) if isinstance(self.source[0], EditsRewriter) else []

    def propose(self, passage: Passage, meaning: Meaning, closest_first: bool) -> list[str]:
        """With `closest_first`, edits that keep every word follow in reserve. Without, the rewriter's order stands."""
        likeness: dict[str, float] = {}
        if not isinstance(self.rewriter, EditsRewriter) and not self.failure:
            try:
                likeness = self._ask(passage, meaning)
            except RewriterError as error:
                self.failure = f"The {self.rewriter.name} rewriter failed, so edits took over: {error}"
        if not closest_first:
            return list(likeness) or self._edits(passage, self.count)
        reserve = self._edits(replace(passage, dispensable=()), min(self.count, EDITS_IN_RESERVE))
        return list(dict.fromkeys([*sorted(likeness, key=likeness.__getitem__, reverse=True), *reserve]))

    def _edits(self, passage: Passage, count: int) -> list[str]:
        return usable(passage.text, EditsRewriter().rewrite(passage, count, self.check_cancelled))

    def _ask(self, passage: Passage, meaning: Meaning) -> dict[str, float]:
        def answers() -> list[str]:
            return usable(passage.text, self.rewriter.rewrite(passage, self.count, self.check_cancelled))[: self.count]

        key = (self.rewriter, passage.text, self.count)
        if found := meaning.faithful(passage.readings, self.memory.get(key, answers)):
            return found
        self.memory.forget(key)
        raise RewriterError("none of its answers kept the prompt's meaning")
