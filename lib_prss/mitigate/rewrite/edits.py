"""The built-in rewriter: small edits aimed at the trigger words, those that keep every word first."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from ...prompts.words import FUNCTION_WORDS, editable_words, phrases, without_words
from . import Passage

FRAMINGS = [
    "an original take on {}", "{}, seen afresh", "a fresh interpretation of {}", "{}, newly imagined",
    "a new rendition of {}", "{}, in a different composition", "another way to picture {}",
    "{}, from another angle", "a scene inspired by {}", "{}, reinterpreted", "an unfamiliar depiction of {}",
    "{}, arranged in a new way",
]  # fmt: skip


def _neighbours(text: str, trigger: str) -> Iterator[tuple[str, str]]:
    """The pairs of adjacent words that the trigger is one of."""
    editable = set(editable_words(text))
    for run in phrases(text):
        for left, right in pairwise(run):
            pair = left[0].lower(), right[0].lower()
            if trigger in pair and editable.issuperset(pair):
                yield left[0], right[0]


def _replace_pair(text: str, pair: tuple[str, str], replacement: str) -> str:
    return re.sub(rf"\b{re.escape(pair[0])}\s+{re.escape(pair[1])}\b", lambda _: replacement, text)


def _fuse(text: str, pair: tuple[str, str]) -> str:
    """Writes a name as one word, as in a hashtag. It reads the same and is tokenized differently."""
    return _replace_pair(text, pair, "".join(word[0].upper() + word[1:] for word in pair))


def _edits(text: str, triggers: list[str], dispensable: tuple[str, ...]) -> Iterator[str]:
    pairs = list(dict.fromkeys(pair for trigger in triggers[:2] for pair in _neighbours(text, trigger)))
    # A pair of two triggers is the likeliest to be the memorized name.
    rank = {word: place for place, word in enumerate(triggers)}
    pairs.sort(key=lambda pair: sum(rank.get(word.lower(), len(rank)) for word in pair))
    opening, *rest = text.split(maxsplit=1)
    framed = " ".join([opening.lower() if opening.lower() in FUNCTION_WORDS else opening, *rest]).rstrip(".")

    # Every word is kept.
    yield from (_fuse(text, pair) for pair in pairs[:2])
    yield from (_replace_pair(text, pair, "-".join(pair)) for pair in pairs[:1])
    yield FRAMINGS[0].format(framed)
    shortened = without_words(framed, dispensable)
    # No word goes but those that the model has shown must, and never the last.
    if can_shorten := bool(dispensable and editable_words(shortened)):
        yield without_words(text, dispensable)
    yield from (framing.format(framed) for framing in FRAMINGS[1:])
    yield from (framing.format(shortened) for framing in FRAMINGS if can_shorten)


@dataclass(frozen=True)
class EditsRewriter:
    name = "edits"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if not passage.text.strip():
            return []
        triggers = list(dict.fromkeys([*passage.triggers, *editable_words(passage.text)]))
        return [
            text for text in dict.fromkeys(_edits(passage.text, triggers, passage.dispensable)) if text != passage.text
        ][:count]
