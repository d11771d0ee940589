"""Moves the prompt's embedding by degrees towards that of the prompt without its trigger words."""

from collections.abc import Iterator
from dataclasses import replace

from ..prompts.syntax import Prompt
from .plan import Plan, Problem
from .rewrite.edits import without_words
from .tracing import Tracer
from .triggers import MOST_PASSAGES, blame, locate

SHARES = (0.5, 0.65, 0.8, 1.0)
# The least change that passes sits at the edge of copying, so a blend must pass with room to spare.
BAR = 0.8


def _safe_remainder(tracer: Tracer, text: str) -> str:
    """Takes every word out, and puts back those that are harmless. Either half of a name may trigger alone."""
    words = blame(tracer, text).triggers
    dropped = set(words)
    if not words or not tracer.is_safe(without_words(text, dropped)):
        return ""
    # The words that draw most on their own go back first, so that a title gives way before its subject does.
    effects = dict(zip(words, (float(gap.norm()) for gap in tracer.probe.gaps(words)), strict=True))
    for word in sorted(words, key=effects.__getitem__, reverse=True):
        if len(dropped) > 1 and tracer.risks([without_words(text, dropped - {word})])[0] <= BAR:
            dropped.remove(word)
    return without_words(text, dropped)


def without_triggers(problem: Problem, tracer: Tracer, text: str) -> str:
    """At least one word goes."""
    problem.progress("looking for the words that must give way")
    prompt = Prompt(text, problem.model.names)
    for _ in range(MOST_PASSAGES):
        if not prompt.clauses():
            break
        span = locate(tracer, prompt)
        prompt = prompt.reword(span, _safe_remainder(tracer, prompt.plain(span))) or prompt
        if tracer.is_safe(prompt.text):
            break
    return prompt.text


def _targets(problem: Problem) -> Iterator[str]:
    asked = problem.request.prompt
    yield (target := problem.remembered("without triggers", lambda: without_triggers(problem, problem.tracer, asked)))
    # That may have failed, or hold a word that is harmless on the fixed noise and not on this one.
    for _ in range(1 + len(problem.failed)):
        yield (target := without_triggers(problem, problem.own_tracer, target))


def blend(problem: Problem) -> Iterator[Plan]:
    spent = {problem.request.prompt, *(plan.prompt for plan in problem.failed if plan.blend == 1)}
    # Where a blend has seemed safe and still copied, the rest of the way is taken at once.
    shares = SHARES[-1:] if any(plan.blend < 1 for plan in problem.failed) else SHARES
    for target in _targets(problem):
        for share in () if target in spent else shares:
            yield problem.judge(replace(problem.current, prompt=target, blend=share), BAR if share < 1 else 1)
        spent.add(target)
