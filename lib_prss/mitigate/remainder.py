"""What is left of a passage once its trigger is out: the nearest thing to what was asked that is safe to draw."""

from collections.abc import Collection
from dataclasses import replace

import torch

from ..model.batching import Text
from ..prompts.words import name_words, phrases, without_words
from .rewrite import Passage
from .tracing import Tracer
from .triggers import guilty_names, ranked

# A word that leaves the first step this parallel to what it was draws nothing of its own.
PARALLEL = 0.97
# It is in the way if it leaves less than this of the rest.
UNDIMMED = 0.98


def closeness(tracer: Tracer, text: Text, remainder: str) -> float:
    """The share of what the remainder draws that this text draws too."""
    drawn, wanted = tracer.probe.gaps([text, remainder])
    return min(1.0, float((drawn * wanted).sum() / wanted.square().sum().clamp(min=1e-12)))


def examine(tracer: Tracer, text: str) -> Passage:
    """The passage with its words ranked, and with those that must go if no rewording helps: one at least."""
    passage = ranked(tracer, text)
    if not passage.triggers:
        return passage
    dropped = _triggers(tracer, passage)
    named = name_words(text)
    for word in [word for word in reversed(_in_a_phrase_with(text, dropped)) if word in passage.triggers]:
        kept, rest = without_words(text, dropped), without_words(text, [*dropped, word])
        # Half a name that draws nothing still tips some seeds towards the memorized picture.
        if _draws_alike(tracer, kept, rest) and (word in named or closeness(tracer, kept, rest) < UNDIMMED):
            dropped.add(word)
    return replace(passage, dispensable=tuple(word for word in passage.triggers if word in dropped))


def _triggers(tracer: Tracer, passage: Passage) -> set[str]:
    """A title and its subject may trigger only together, and either half of a name alone. The subject must stay."""
    words, named = passage.triggers, name_words(passage.text)

    def is_safe_without(dropped: Collection[str]) -> bool:
        return tracer.risks([without_words(passage.text, dropped)])[0] <= 1

    if is_safe_without(words[:1]) and (words[0] in named or tracer.risks(words[:1])[0] > 1):
        return {words[0]}
    if len(words) == 2 and guilty_names(tracer, passage.text):
        return set(words)
    # Every word is taken out. The harmless ones go back while that is safe: names last, and what draws most first.
    alone = zip(words, tracer.risks(words), tracer.probe.gaps(words), strict=True)
    harmless = sorted((word in named, -float(gap.norm()), word) for word, risk, gap in alone if risk <= 1)
    dropped = set(words)
    for *_, word in harmless:
        if len(dropped) > 1 and is_safe_without(dropped - {word}):
            dropped.remove(word)
    return dropped


def _in_a_phrase_with(text: str, dropped: set[str]) -> list[str]:
    runs = [[word[0].lower() for word in run] for run in phrases(text)]
    return [word for run in runs if dropped.intersection(run) for word in run if word not in dropped]


def _draws_alike(tracer: Tracer, text: str, other: str) -> bool:
    drawn, wanted = (gap.flatten() for gap in tracer.probe.gaps([text, other]))
    return bool(torch.cosine_similarity(drawn, wanted, 0) >= PARALLEL)
