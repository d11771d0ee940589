"""The built-in rewriter: small edits aimed at the trigger words, the gentlest first."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

from ...prompts.meaning import FUNCTION_WORDS, head, is_editable, phrases
from ...prompts.syntax import WORD, words_of
from . import Passage

AIMED_WORDS = 4
FRAMINGS = [
    "an original take on {}", "{}, seen afresh", "a fresh interpretation of {}", "{}, newly imagined",
    "a new rendition of {}", "{}, in a different composition", "another way to picture {}",
    "{}, from another angle", "a scene inspired by {}", "{}, reinterpreted", "an unfamiliar depiction of {}",
    "{}, arranged in a new way",
]  # fmt: skip


def _neighbours(text: str, trigger: str) -> Iterator[tuple[str, str]]:
    """The pairs of adjacent words that the trigger is one of."""
    for run in phrases(text):
        for left, right in pairwise(run):
            pair = left[0].lower(), right[0].lower()
            if trigger in pair and all(map(is_editable, pair)):
                yield left[0], right[0]


def _replace_pair(text: str, pair: tuple[str, str], replacement: str) -> str:
    return re.sub(rf"\b{re.escape(pair[0])}\s+{re.escape(pair[1])}\b", lambda _: replacement, text)


def _fuse(text: str, pair: tuple[str, str]) -> str:
    """Writes a name as one word, as in a hashtag. It reads the same and is tokenized differently."""
    return _replace_pair(text, pair, "".join(word[0].upper() + word[1:] for word in pair))


def without_words(text: str, words: Iterable[str]) -> str:
    unwanted = set(words)
    return re.sub(rf"({WORD.pattern})\s*", lambda found: "" if found[1].lower() in unwanted else found[0], text).strip()


def _modifiers(text: str) -> set[str]:
    """Words that can go without taking a thing out of the picture."""
    runs = [[word[0].lower() for word in run] for run in phrases(text)]
    return {word for run in runs for word in run if is_editable(word)} - set(map(head, runs))


def _edits(text: str, triggers: list[str]) -> Iterator[str]:
    pairs = list(dict.fromkeys(pair for trigger in triggers[:2] for pair in _neighbours(text, trigger)))
    # A pair of two triggers is the likeliest to be the memorized name.
    rank = {word: place for place, word in enumerate(triggers)}
    pairs.sort(key=lambda pair: sum(rank.get(word.lower(), len(rank)) for word in pair))
    modifiers = _modifiers(text)
    # With more than half of its words gone, a caption says something else.
    aimed = [word for word in triggers if word in modifiers][: min(AIMED_WORDS, max(2, len(triggers) // 2))]
    opening, *rest = text.split(maxsplit=1)
    framed = " ".join([opening.lower() if opening.lower() in FUNCTION_WORDS else opening, *rest]).rstrip(".")

    # Every word is kept.
    yield from (_replace_pair(text, pair, "-".join(pair)) for pair in pairs[:1])
    yield from (_fuse(text, pair) for pair in pairs[:2])
    yield FRAMINGS[0].format(framed)
    # Modifiers go: one, then two, then more.
    yield from (without_words(text, [word]) for word in aimed[:2])
    yield from (without_words(text, words) for words in combinations(aimed[:3], 2))
    yield from (without_words(text, aimed[:count]) for count in range(3, AIMED_WORDS + 1))
    yield from (without_words(_fuse(text, pair), aimed) for pair in pairs)
    yield from (framing.format(framed) for framing in FRAMINGS[1:])
    yield from (framing.format(without_words(framed, aimed)) for framing in FRAMINGS)


@dataclass(frozen=True)
class EditsRewriter:
    name = "edits"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if not passage.text.strip():
            return []
        triggers = list(dict.fromkeys([*passage.triggers, *filter(is_editable, words_of(passage.text))]))
        return [text for text in dict.fromkeys(_edits(passage.text, triggers)) if text != passage.text][:count]
