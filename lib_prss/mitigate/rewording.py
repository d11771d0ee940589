"""Semantic search: among prompts of the same meaning, one that does not bring up the memorized picture."""

from collections.abc import Iterator
from dataclasses import replace

from ..model.batching import Predictor
from ..model.protocol import length
from ..prompts.syntax import Prompt
from ..prompts.words import names_in, without_words
from .plan import Plan, Problem
from .remainder import closeness, examine
from .rewrite import Passage
from .rewrite.proposals import Proposer
from .tracing import Tracer
from .triggers import MOST_PASSAGES, locate, short_title

# How many candidates are compared at a time.
GROUP = 4
# A rewording must draw this share of what the passage's harmless words do.
CLOSE = 0.95


def fits(predictor: Predictor, original: str, alternative: str) -> bool:
    """A longer condition would make the host pad, and so change, the other images of a batch."""
    before, after = (predictor.encode(predictor.model.readings(prompt)) for prompt in (original, alternative))
    return max(map(length, after)) <= max(map(length, before))


def cures(tracer: Tracer, passage: Passage, texts: list[str]) -> list[str]:
    """The safe texts of the first group that has any, those drawn closest to what was asked first."""
    paid_for = [text for text in texts[:1] if text in tracer.probe.clean]
    for group in [paid_for, *(texts[start : start + GROUP] for start in range(0, len(texts), GROUP))]:
        safe = [text for text, risk in zip(group, tracer.risks(group), strict=True) if risk <= 1]
        # To two places, so that the gentler of two that draw alike stays first.
        drawn = {text: round(closeness(tracer, text, passage.remainder), 2) for text in safe}
        if close := [text for text in safe if drawn[text] >= CLOSE]:
            return sorted(close, key=drawn.__getitem__, reverse=True)
    return []


def likely_texts(proposer: Proposer, text: str) -> list[str]:
    """Most often a short title is to blame, and the first edit cures it: the passage without it, and that edit."""
    named = names_in(text)
    return [without_words(text, named), *proposer.likeliest(Passage(text, named))] if len(named) == 2 else []


def _examined(problem: Problem, text: str) -> Passage:
    problem.tracer.probe.gaps(likely_texts(problem.proposer, text))  # in one call
    return short_title(problem.tracer, text) or examine(problem.tracer, text)


def draw_up(problem: Problem) -> list[str]:
    """Whole-prompt candidates. A method that screens them is left with those that cure the prompt."""
    problem.progress("looking for other words")
    tracer, prompt = problem.tracer, Prompt(problem.request.prompt, problem.model.names)
    for _ in range(MOST_PASSAGES if prompt.clauses() else 0):
        span = locate(tracer, prompt)
        passage = _examined(problem, prompt.plain(span))
        proposed = problem.proposer.propose(passage, problem.meaning, closest_first=problem.screens)
        reworded = {words: new for words in proposed if (new := prompt.reword(span, words))}
        if not problem.screens:
            return [candidate.text for candidate in reworded.values()]
        if not (found := cures(tracer, passage, list(reworded))):
            break
        # If the prompt is still a risk with this passage cured, there is another.
        if tracer.is_safe((prompt := reworded[found[0]]).text):
            return [reworded[words].text for words in found]
    return []


def shortlist(problem: Problem) -> list[str]:
    source = problem.proposer.source
    found = problem.remembered(("shortlist", source), lambda: draw_up(problem))
    if problem.proposer.source != source:
        problem.forget(("shortlist", source))  # the rewriter failed, and the next job asks it again
    return found


def reword(problem: Problem) -> Iterator[Plan]:
    asked, predictor = problem.request.prompt, problem.scorer.probe.predictor
    # Where one rewording has passed its first step and still copied, others are likely to as well.
    if any(plan.prompt != asked for plan in problem.failed):
        return
    for number, prompt in enumerate(shortlist(problem), 1):
        if fits(predictor, asked, prompt):
            problem.progress(f"trying alternative {number}")
            yield problem.judge(replace(problem.current, prompt=prompt))
