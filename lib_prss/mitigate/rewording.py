"""Semantic search: among prompts of the same meaning, one that does not bring up the memorized picture."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ..model.batching import Predictor
from ..model.protocol import length
from ..prompts.syntax import Prompt
from .plan import Plan, Problem
from .rewrite import Passage
from .tracing import Tracer
from .triggers import MOST_PASSAGES, blame, locate


def fits(predictor: Predictor, original: str, alternative: str) -> bool:
    """A longer condition would make the host pad, and so change, the other images of a batch."""
    before, after = (predictor.encode(predictor.model.readings(prompt)) for prompt in (original, alternative))
    return max(map(length, after)) <= max(map(length, before))


def draw_up(tracer: Tracer, prompt: Prompt, propose: Callable[[Passage], list[str]], screens: bool) -> list[str]:
    """Whole-prompt candidates. With `screens`, they start at the first that is safe, and without one there are none."""
    candidates: list[Prompt] = []
    for _ in range(MOST_PASSAGES if prompt.clauses() else 0):
        span = locate(tracer, prompt)
        passage = blame(tracer, prompt.plain(span))
        reworded = {words: new for words in propose(passage) if (new := prompt.reword(span, words))}
        candidates = list(reworded.values())
        if not screens:
            break
        cure = next((words for words in reworded if tracer.is_safe(words)), None)
        candidates = candidates[list(reworded).index(cure) :] if cure else []
        # If the prompt is still a risk with this passage cured, there is another.
        if cure is None or tracer.is_safe((prompt := reworded[cure]).text):
            break
    return [candidate.text for candidate in candidates]


def shortlist(problem: Problem) -> list[str]:
    proposer = problem.proposer

    def compute() -> list[str]:
        problem.progress("looking for other words")
        propose = partial(proposer.propose, closest_first=problem.screens)
        return draw_up(problem.tracer, Prompt(problem.request.prompt, problem.model.names), propose, problem.screens)

    source = proposer.source
    found = problem.remembered(("shortlist", source), compute)
    if proposer.source != source:
        problem.forget(("shortlist", source))  # the rewriter failed, and the next job asks it again
    return found


def reword(problem: Problem) -> Iterator[Plan]:
    asked, predictor = problem.request.prompt, problem.scorer.probe.predictor
    # Where one rewording has passed its first step and still copied, others are likely to as well.
    if any(plan.prompt != asked and plan.safe for plan in problem.failed):
        return
    for number, prompt in enumerate(shortlist(problem), 1):
        plan = replace(problem.current, prompt=prompt, blend=1.0)
        if plan not in problem.failed and fits(predictor, asked, prompt):
            problem.progress(f"trying alternative {number}")
            yield problem.judge(plan)
