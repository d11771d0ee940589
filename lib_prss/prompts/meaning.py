"""What a rewrite must keep: the subject, colours, counts and negations. The word lists are English."""

import re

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


def count_of(word: str) -> str | None:
    return word if word.isdecimal() and len(word) < 4 else COUNTS.get(word)


def is_negation(word: str) -> bool:
    return word in NEGATIONS or word.endswith(("n't", "n\u2019t"))


def is_attribute(word: str) -> bool:
    return word in COLOURS or count_of(word) is not None or is_negation(word)


def is_editable(word: str) -> bool:
    return word not in FUNCTION_WORDS and not is_attribute(word)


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


def head(run: list[str]) -> str:
    """A phrase's main word. In English that is its last, leaving aside numbers and product codes."""
    return next((word for word in reversed(run) if not any(map(str.isdigit, word))), run[-1])


def subjects(text: str) -> set[str]:
    """The head of the first phrase that names a thing, and of every phrase with a colour or a count."""
    runs = [[word[0].lower() for word in run] for run in phrases(text)]
    things = [run for run in runs if head(run) not in MEDIA and is_editable(head(run))]
    return {head(run) for run in things if run is things[0] or any(map(is_attribute, run))}


def _attributes(text: str) -> tuple[set[str], set[str | None], bool]:
    words = words_of(text.replace("-", " "))
    colours = {word.replace("gray", "grey").replace("golden", "gold") for word in words if word in COLOURS}
    return colours, set(map(count_of, words)) - {None}, any(map(is_negation, words))


def keeps_meaning(original: str, candidate: str) -> bool:
    stems = (re.sub(r"(?<=\w{3})(?:['\u2019]s|ies|es|s|y)$", "", subject) for subject in subjects(original))
    return _attributes(original) == _attributes(candidate) and all(stem in candidate.lower() for stem in stems)
