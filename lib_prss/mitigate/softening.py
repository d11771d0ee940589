"""Weakens guidance, where a noise that is harmless without it was drawn into a memorized picture."""

from collections.abc import Iterator
from dataclasses import replace

from ..prompts.words import name_words
from .plan import Plan, Problem


def soften(problem: Problem) -> Iterator[Plan]:
    current = problem.current
    # A title is the likelier cause, so it goes first.
    is_titled = any(word in current.prompt.lower() for word in name_words(problem.request.prompt))
    # A new seed is chosen by its unguided first step, so if it copies, guidance took it there.
    if problem.missed is not None and current.seed is not None and not (current.softened or is_titled):
        yield replace(current, softened=True, safe=True)
