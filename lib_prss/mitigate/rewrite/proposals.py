"""Asks the chosen rewriter for candidates, and falls back on the built-in edits."""

from collections.abc import Callable
from difflib import SequenceMatcher

from ...memory import Memory
from ...prompts.meaning import keeps_meaning
from ...prompts.syntax import as_plain_words, words_of
from . import Passage, Rewriter, RewriterError
from .edits import EditsRewriter


def faithful(original: str, texts: list[str]) -> list[str]:
    """The distinct texts, as plain words, that keep the original's meaning and roughly its length."""
    plain = (as_plain_words(text, original) for text in texts)
    distinct = {text.lower(): text for text in plain if 0 < len(text) <= 2 * len(original) + 80}
    return [text for key, text in distinct.items() if key != original.lower() and keeps_meaning(original, text)]


def closeness(original: str, text: str) -> float:
    return SequenceMatcher(None, words_of(original), words_of(text), autojunk=False).ratio()


class Proposer:
    """One job's source of candidates. A rewriter that fails is not asked again in that job."""

    def __init__(self, rewriter: Rewriter, count: int, memory: Memory, check_cancelled: Callable[[], None]) -> None:
        self.rewriter, self.count, self.memory, self.check_cancelled = rewriter, count, memory, check_cancelled
        self.failure: str | None = None

    @property
    def source(self) -> tuple[Rewriter, int]:
        """What the next proposals will come from."""
        return EditsRewriter() if self.failure else self.rewriter, self.count

    def propose(self, passage: Passage, closest_first: bool) -> list[str]:
        """With `closest_first`, the edits also follow as a reserve. Without, the rewriter's order stands."""
        texts: list[str] = []
        if not isinstance(self.rewriter, EditsRewriter) and not self.failure:
            try:
                key = (self.rewriter, passage.text, self.count)
                texts = self.memory.get(key, lambda: self._ask(self.rewriter, passage))
            except RewriterError as error:
                self.failure = f"The {self.rewriter.name} rewriter failed, so edits took over: {error}"
        if closest_first:
            texts = sorted(texts, key=lambda text: -closeness(passage.text, text))
        if closest_first or not texts:
            edits = EditsRewriter().rewrite(passage, self.count, self.check_cancelled)
            texts = faithful(passage.text, texts + edits)
        return texts

    def _ask(self, rewriter: Rewriter, passage: Passage) -> list[str]:
        texts = faithful(passage.text, rewriter.rewrite(passage, self.count, self.check_cancelled))
        if not texts:
            raise RewriterError("none of its answers kept the prompt's meaning")
        return texts[: self.count]
