"""Classes of words, and the phrases that they form. The word lists are English."""

import re
from collections.abc import Iterable

from .syntax import WORD, words_of


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


FUNCTION_WORDS = _set(
    "a an the this that these those my your his her its our their some any each every and or but nor of in on at to"
    " for from by with without into onto over under above below among between behind beside near through across"
    " around against along during after before inside outside upon off up down out about as like than is are was"
    " were be been has have had it he she they we you i who which where when while how what very featuring showing"
    " wearing holding"
)
COLOURS = _set(
    "red orange yellow green blue purple violet pink brown black white grey gray gold golden silver beige teal cyan"
    " magenta turquoise indigo navy maroon crimson scarlet amber azure lavender ivory blonde"
)
NEGATIONS = _set("no not without never none nobody nothing neither nor cannot")
_NUMERALS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
COUNTS = {word: str(value) for value, word in enumerate(_NUMERALS)} | {
    "single": "1", "pair": "2", "dozen": "12", "twenty": "20", "hundred": "100", "thousand": "1000",
}  # fmt: skip
# These name the kind of picture, not what is in it.
MEDIA = _set("photo photograph picture image painting drawing illustration portrait poster print sketch render view")
SPELLINGS = {"gray": "grey", "golden": "gold"}


def attribute(word: str) -> tuple[str, str] | None:
    """The kind and value of a colour, a count or a negation."""
    if word in COLOURS:
        return "colour", SPELLINGS.get(word, word)
    if word in NEGATIONS or word.endswith(("n't", "n\u2019t")):
        return "negation", ""
    count = word if word.isdecimal() and len(word) < 4 else COUNTS.get(word)
    return ("count", count) if count else None


def is_editable(word: str) -> bool:
    return word not in FUNCTION_WORDS and not attribute(word)


def phrases(text: str) -> list[list[re.Match[str]]]:
    """Runs of content words with only spaces between them."""
    runs: list[list[re.Match[str]]] = []
    for word in WORD.finditer(text):
        if word[0].lower() in FUNCTION_WORDS:
            continue
        if runs and text[runs[-1][-1].end() : word.start()].isspace():
            runs[-1].append(word)
        else:
            runs.append([word])
    return runs


def is_in_name(word: re.Match[str], run: list[re.Match[str]]) -> bool:
    """Whether it is capitalized, and so is a word beside it. "Green Mile" names no colour."""
    place = run.index(word)
    return word[0][0].isupper() and sum(near[0][0].isupper() for near in run[max(0, place - 1) : place + 2]) > 1


def name_words(text: str, containing: Iterable[str] | None = None) -> set[str]:
    """In lower case. With `containing`, only those of names that have one of these words."""
    names = ({word[0].lower() for word in run if is_in_name(word, run)} for run in phrases(text))
    return {word for name in names if containing is None or name.intersection(containing) for word in name}


def editable_words(text: str) -> list[str]:
    """In lower case, each once."""
    words = (word[0] for run in phrases(text) for word in run if is_editable(word[0].lower()) or is_in_name(word, run))
    return list(dict.fromkeys(map(str.lower, words)))


def names_in(text: str) -> tuple[str, ...]:
    """The words of its names in lower case, each once and in order."""
    return tuple(filter(name_words(text).__contains__, editable_words(text)))


def without_words(text: str, words: Iterable[str]) -> str:
    unwanted = set(words)
    return re.sub(rf"({WORD.pattern})\s*", lambda found: "" if found[1].lower() in unwanted else found[0], text).strip()


def lost_subjects(original: str, shortened: str) -> list[str]:
    """The things that went with the words that were cut. In English a phrase's last word names its thing."""
    kept = set(words_of(shortened))
    if not kept <= set(words_of(original)):
        return []
    if not set(editable_words(shortened)) - MEDIA:  # then even a name was the subject
        return [word for word in editable_words(original) if word not in kept | MEDIA]
    plain = (run for run in phrases(original) if not any(is_in_name(word, run) for word in run))
    return [head for run in plain if (head := run[-1][0].lower()) not in kept | MEDIA]
