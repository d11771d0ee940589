"""Moves the prompt's embedding by degrees towards that of the prompt without its trigger words."""

from collections.abc import Iterator
from dataclasses import replace

from ..prompts.syntax import Prompt
from .plan import Plan, Problem
from .rewrite.edits import without_words
from .triggers import MOST_PASSAGES, Tracer

SHARES = (0.5, 0.65, 0.8, 1.0)
# The least change that passes sits at the edge of copying, so a blend must pass with room to spare.
BAR = 0.8


def _safe_remainder(tracer: Tracer, text: str) -> str:
    """Takes every word out, and puts back those that are harmless. Either half of a name may trigger alone."""
    ranked = tracer.blame(text).triggers
    dropped = set(ranked)
    if not ranked or not tracer.is_safe(without_words(text, dropped)):
        return ""
    for word in reversed(ranked):
        if len(dropped) > 1 and tracer.risks([without_words(text, dropped - {word})])[0] <= BAR:
            dropped.remove(word)
    return without_words(text, dropped)


def without_triggers(problem: Problem, tracer: Tracer) -> str:
    problem.progress("looking for the words that must give way")
    prompt = Prompt(problem.request.prompt, problem.model.names)
    for _ in range(MOST_PASSAGES):
        if not prompt.clauses():
            break
        span = tracer.locate(prompt)
        prompt = prompt.reword(span, _safe_remainder(tracer, prompt.plain(span))) or prompt
        if tracer.is_safe(prompt.text):
            break
    return prompt.text


def _targets(problem: Problem) -> Iterator[str]:
    yield problem.remembered("without triggers", lambda: without_triggers(problem, Tracer.for_problem(problem)))
    # A word that is harmless on the fixed noise may not be on this one.
    yield without_triggers(problem, Tracer(problem.scorer, problem.traces))


def blend(problem: Problem) -> Iterator[Plan]:
    seen = {problem.request.prompt}
    # Where a blend has passed its first step and still copied, the rest of the way is taken at once.
    shares = SHARES[-1:] if any(plan.blend < 1 for plan in problem.failed) else SHARES
    for target in _targets(problem):
        for share in () if target in seen else shares:
            if (plan := replace(problem.current, prompt=target, blend=share)) not in problem.failed:
                yield problem.judge(plan, BAR if share < 1 else 1)
        seen.add(target)
