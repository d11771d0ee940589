"""Leaves out a negative prompt that draws a memorized picture, or that picture's negative."""

from collections.abc import Iterator
from dataclasses import replace

from ..verify.trace import SAME_PICTURE, picture_resemblance
from .plan import Plan, Problem


def drop_negative_prompt(problem: Problem) -> Iterator[Plan]:
    request, current = problem.request, problem.current
    if problem.copy is None or current.drops_negative or not request.negative.strip():
        return
    if picture_resemblance(problem.copy, problem.negative_traces) > SAME_PICTURE or request.negative_attracts:
        score = problem.scorer.highest(current.texts(problem.model, request.prompt))
        yield replace(current, drops_negative=True, score=score, safe=True)
