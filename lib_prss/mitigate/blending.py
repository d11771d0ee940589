"""Moves the prompt's embedding by degrees towards that of the prompt without its trigger words."""

from collections.abc import Iterator
from dataclasses import replace

from ..prompts.syntax import Prompt
from ..prompts.words import lost_subjects, name_words, without_words
from .plan import Plan, Problem
from .remainder import examine
from .tracing import Tracer
from .triggers import MOST_PASSAGES, locate

SHARES = (0.5, 0.65, 0.8, 1.0)
# The least change that passes sits at the edge of copying, so a blend must pass with room to spare.
BAR = 0.8
# Re-anchoring can still hold a blend of this risk away from the picture.
ANCHORED_BAR = 2.0


def without_triggers(problem: Problem, tracer: Tracer, text: str) -> str:
    """At least one word goes, or else the embeddings."""
    problem.progress("looking for the words that must give way")
    prompt = Prompt(text, problem.model.names)
    if (unnamed := prompt.without_names()) != text and tracer.is_safe(unnamed):
        return unnamed
    for _ in range(MOST_PASSAGES):
        if not prompt.clauses():
            break
        span = locate(tracer, prompt)
        passage = examine(tracer, prompt.plain(span))
        # Every word of its caption brings a copy back. A new picture may need only the title to go.
        if problem.missed is not None and lost_subjects(passage.text, passage.remainder):
            untitled = without_words(passage.text, name_words(passage.text))
            if untitled != passage.text and not lost_subjects(passage.text, untitled):
                return (prompt.reword(span, untitled) or prompt).text
        prompt = prompt.reword(span, passage.remainder if passage.dispensable else "") or prompt
        if tracer.is_safe(prompt.text):
            return prompt.text
    return prompt.without_names()


def _target(problem: Problem) -> str:
    """More words go only once a picture without the first ones has failed."""
    asked, spent = problem.request.prompt, {plan.prompt for plan in problem.failed if plan.blend == 1}
    target = problem.remembered("without triggers", lambda: without_triggers(problem, problem.tracer, asked))
    for _ in spent:
        target = without_triggers(problem, problem.own_tracer, target) if target in spent else target
    return asked if target in spent else target


def blend(problem: Problem) -> Iterator[Plan]:
    asked = problem.request.prompt
    whole = replace(problem.current, prompt=_target(problem), blend=1.0, anchored=False)
    if whole.prompt == asked:
        return
    # Any of a subject that can stay is worth keeping. What is left of a title only crowds the subject out.
    # Where a plain blend has seemed safe and still copied, the rest of the way is taken at once.
    partial = [plan for plan in problem.failed if plan.blend < 1]
    by_degrees = lost_subjects(asked, whole.prompt) and all(plan.anchored for plan in partial)
    for share in SHARES if by_degrees else SHARES[-1:]:
        if share > max((plan.blend for plan in partial), default=0):
            plan = problem.judge(replace(whole, blend=share), BAR if share < 1 else 1)
            if not plan.safe and share < 1 and not partial:
                plan = problem.judge(replace(plan, anchored=True), ANCHORED_BAR)
            yield plan


def fade(problem: Problem) -> Iterator[Plan]:
    """For an embedding whose words are unknown: towards the empty prompt, but never all the way."""
    spent = max((plan.blend for plan in problem.failed if not plan.prompt), default=0)
    for share in SHARES[:-1]:
        if share > spent:
            yield problem.judge(replace(problem.current, prompt="", blend=share), BAR)
