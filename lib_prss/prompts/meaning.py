"""Whether a rewrite says what the original does. A text encoder judges that, except where encoders are blind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .syntax import words_of
from .words import attribute, is_editable, is_in_name, phrases

# The least cosine between two texts of one meaning. Unrelated texts have about 0.
SAME_MEANING = 0.76


def _attributes(text: str, with_names: bool = True) -> set[tuple[str, str]]:
    runs = phrases(text.replace("-", " "))
    words = [word[0] for run in runs for word in run if with_names or not is_in_name(word, run)]
    # "without" parts phrases, and so is in none.
    words += [word for word in words_of(text) if word == "without"]
    return {found for word in words if (found := attribute(word.lower()))}


def _bound(text: str) -> dict[tuple[str, str], set[str]]:
    """The colours and counts that stand before each word."""
    bound: dict[tuple[str, str], set[str]] = {}
    for run in phrases(text):
        before: dict[str, str] = {}
        for word in (found[0].lower() for found in run):
            before.update(filter(None, [attribute(word)]))
            for kind, value in before.items() if is_editable(word) else ():
                bound.setdefault((word, kind), set()).add(value)
    return bound


def keeps_attributes(original: str, candidate: str) -> bool:
    """Colours, counts and negations hardly move an embedding. One that is part of a name may go."""
    before, after = _bound(original), _bound(candidate)
    stay_bound = all(before[key] & after[key] for key in before.keys() & after.keys())
    return stay_bound and _attributes(original, with_names=False) <= _attributes(candidate) <= _attributes(original)


def only_loses_words(original: str, candidate: str) -> bool:
    before, after = (set(filter(is_editable, words_of(text))) for text in (original, candidate))
    return after < before


@dataclass(frozen=True)
class Meaning:
    # One vector for each text.
    embed: Callable[[Sequence[str]], Tensor]
    # The mean vector of ordinary prompts, which all texts share. It is made only if a rewriter answers.
    centre: Callable[[], Tensor]

    def likeness(self, originals: Sequence[str], candidate: str) -> float:
        """To the nearest of the originals that it could stand for, or -1 if there is none."""
        fitting = [o for o in originals if keeps_attributes(o, candidate) and not only_loses_words(o, candidate)]
        if not fitting:
            return -1.0
        vectors = self.embed([candidate, *fitting]) - self.centre()
        return float(torch.cosine_similarity(vectors[:1], vectors[1:]).max())

    def faithful(self, originals: Sequence[str], candidates: Sequence[str]) -> dict[str, float]:
        """Those that keep the meaning, in their order, each with its likeness."""
        scored = {candidate: self.likeness(originals, candidate) for candidate in candidates}
        return {candidate: likeness for candidate, likeness in scored.items() if likeness >= SAME_MEANING}
