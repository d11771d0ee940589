"""Weakens guidance, where a noise that is harmless without it was drawn into a memorized picture."""

from collections.abc import Iterator
from dataclasses import replace

from .plan import Plan, Problem


def soften(problem: Problem) -> Iterator[Plan]:
    current = problem.current
    # A new seed is chosen by an unguided sketch, so if it copies, guidance took it there.
    if problem.missed is not None and current.seed is not None and not current.softened:
        yield replace(current, softened=True, safe=True)
