"""The rewrites that the local model may choose among."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ....prompts.meaning import FUNCTION_WORDS, is_attribute, is_editable, keeps_meaning
from ....prompts.syntax import words_of
from .. import Passage
from .model import LanguageModel

_ARTICLES = ("the", "a", "an")
_MARKS = (",", ":", " -")
_LINKS = (" of", " by", " from", " in", " with", " featuring")
_OPENINGS = (" An image of", " A picture of", " A view of", " A look at", " A depiction of")
_PREPOSITIONS = ("in", "on", "at", "by", "with", "from", "for", "against", "under", "near", "featuring")
_SWAPPED_WORDS = 5
_MAX_JUMPS = 3
# The rest are in nats.
_JUMP_COST = 1.0
_OPENING_BONUS = 2.0
_TRIGGER_BONUS = 4.0


def movable_phrases(text: str) -> list[list[str]]:
    """The stretches that can move without changing who does what. Small words between them are left out."""
    words = re.sub(r"[,;:](?=\s|$)|\.$", " ,", text).split()
    phrases: list[list[str]] = [[]]
    for place, word in enumerate(words):
        lower, phrase, ahead = word.lower(), phrases[-1], words[place + 1 : place + 2]
        credit = lower == "by" and "".join(ahead).istitle()
        if re.fullmatch(r"[-,|\u2013\u2014]+", word) or lower == "of" or credit:
            phrases.append([])
        elif phrase and ahead and (word in _PREPOSITIONS or _is_seam([*phrase[-2:], word, *ahead])):
            phrases.append([word])
        elif phrase or lower not in _ARTICLES or not "".join(ahead)[:1].isalnum():
            phrase.append(word)
    return [phrase for phrase in phrases if phrase]


def _is_seam(words: list[str]) -> bool:
    """Titles and product names are strings of capitalized names, which may part where two stand on either side."""
    return (
        len(words) == 4
        and all(word[0].isupper() or word[0].isdigit() for word in words)
        and not any(word.lower() in FUNCTION_WORDS for word in words[1:])
        and not any(map(is_attribute, words_of(" ".join(words[:2]))))
    )


@dataclass(frozen=True)
class Draft:
    text: str = ""
    order: tuple[str, ...] = ()  # Its opening and words, less those that join phrases.
    placed: tuple[int, ...] = ()  # The phrases begun so far.
    rest: tuple[str, ...] = ()  # The words that the current phrase still owes.
    joint: tuple[str, ...] = ()  # The small words since the last phrase.
    jumps: int = 0
    swapped: bool = False
    pending: tuple[int, ...] = ()  # Tokens of `text` that the model has yet to score.
    score: float = 0.0


class Grammar:
    """What a draft may say next."""

    def __init__(self, model: LanguageModel, passage: Passage, check_cancelled: Callable[[], None]) -> None:
        self.tokens = cache(model.tokens)
        self.end = model.tokenizer.eos_token_id
        self.phrases = movable_phrases(passage.text)
        self.bonus = {word: _TRIGGER_BONUS / (1 + rank / 2) for rank, word in enumerate(passage.triggers)}
        self.swaps: dict[str, list[str]] = {}
        words = dict.fromkeys(word for phrase in self.phrases for word in phrase)
        known = [word for word in words if is_editable(word.lower()) and word.lower() in model.words]
        for word in sorted(known, key=lambda word: -self.bonus.get(word.lower(), 0))[:_SWAPPED_WORDS]:
            check_cancelled()
            self.swaps[word] = [
                other.capitalize() if word[0].isupper() else other
                for other in model.synonyms(word.lower())
                if keeps_meaning(passage.text, passage.text.replace(word, other))
            ]

    def continuations(self, draft: Draft) -> Iterator[Draft]:
        if draft.pending:
            yield draft
        elif draft.rest:
            yield from self._next_word(draft)
        elif len(draft.placed) == len(self.phrases):
            yield replace(draft, pending=(self.end,))
        else:
            yield from self._joints(draft)
            yield from self._next_phrase(draft)

    def _say(self, draft: Draft, piece: str, **changes: Any) -> Draft:
        return replace(draft, text=draft.text + piece, pending=self.tokens(piece), **changes)

    def _next_word(self, draft: Draft) -> Iterator[Draft]:
        word, draft = draft.rest[0], replace(draft, rest=draft.rest[1:])
        yield self._say(draft, f" {word}", order=(*draft.order, word))
        for other in [] if draft.swapped else self.swaps.get(word, []):
            score = draft.score + self.bonus.get(word.lower(), 0)
            yield self._say(draft, f" {other}", order=(*draft.order, other), swapped=True, score=score)

    def _joints(self, draft: Draft) -> Iterator[Draft]:
        articles = [f" {article}" for article in _ARTICLES]
        if not draft.text:
            pieces = [article.title() for article in articles]
            for piece in _OPENINGS:
                yield self._say(draft, piece, joint=(piece,), order=(piece,), score=_OPENING_BONUS)
        elif not draft.joint:
            pieces = [*_MARKS, *_LINKS]
        else:
            pieces = articles if draft.joint[-1] in _MARKS + _LINKS + _OPENINGS else []
        yield from (self._say(draft, piece, joint=(*draft.joint, piece)) for piece in pieces)

    def _next_phrase(self, draft: Draft) -> Iterator[Draft]:
        unplaced = [index for index in range(len(self.phrases)) if index not in draft.placed]
        following = draft.placed[-1] + 1 if draft.placed else 0
        for index in unplaced:
            phrase, jump = self.phrases[index], index != following
            if jump and draft.jumps >= _MAX_JUMPS and (following in unplaced or index != unplaced[0]):
                continue
            # A phrase that opens with a small word of its own takes no other.
            if phrase[0].lower() in FUNCTION_WORDS and draft.joint and draft.joint[-1] not in _MARKS:
                continue
            # Out of its place, a phrase must be set off from the one before.
            if jump and draft.placed and not draft.joint:
                continue
            score = draft.score + jump * (self.bonus.get(phrase[0].lower(), 0) / 2 - _JUMP_COST)
            begun = replace(draft, placed=(*draft.placed, index), rest=tuple(phrase), joint=())
            yield from self._next_word(replace(begun, jumps=draft.jumps + jump, score=score))
