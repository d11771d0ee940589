"""Chooses how one stage of an image is drawn."""

from dataclasses import replace
from itertools import chain

from ..mitigate.plan import Plan, Problem, best_of, until_safe
from ..mitigate.replay import pasted_plan
from ..mitigate.rewording import fits, likely_texts
from ..mitigate.triggers import trigger_words
from ..prompts.syntax import Prompt
from .guard import Guard
from .image import StageRecord


def problem_of(guard: Guard, stage: StageRecord) -> Problem:
    return Problem(
        stage.request,
        stage.detector,
        stage.recall,
        guard.proposer,
        guard.meaning(stage.scorer.probe.predictor),
        stage.scorer,
        stage.detection.traces,
        stage.negative_traces,
        copy=stage.copies[-1] if stage.copies else None,
        current=stage.plan or Plan(stage.request.prompt),
        failed=stage.failed,
        screens=not guard.method.is_published,
        progress=guard.progress,
    )


def likely_first(guard: Guard, prompt: str, names: frozenset[str]) -> list[str]:
    """The texts that planning will probably try first, where the prompt is one plain clause and so its own passage."""
    parsed = Prompt(prompt, names)
    is_searched = guard.options.on_risk == "protect" and not (guard.method.is_published or guard.options.replay)
    is_one_passage = parsed.plain() == prompt and len(parsed.clauses()) == 1
    return likely_texts(guard.proposer, prompt) if is_searched and is_one_passage else []


def _known(guard: Guard, stage: StageRecord, earlier: Plan | None) -> Plan | None:
    """A pasted plan, or an earlier stage's. Either keeps the picture the same, so it is taken even if it is unsafe."""
    prompt, predictor = stage.request.prompt, stage.scorer.probe.predictor
    plans = [pasted_plan(guard.options.replay, stage.name, prompt, predictor.model.names), earlier]
    return next((p for p in plans if p and p not in stage.failed and fits(predictor, prompt, p.prompt)), None)


def planned(guard: Guard, stage: StageRecord, earlier: Plan | None) -> StageRecord:
    """The stage with its next plan, or with none if every lever is spent."""
    problem = problem_of(guard, stage)
    if guard.method.rewords and (known := _known(guard, stage, earlier)):
        judged = problem.judge(known)
        # The image's first step says nothing about another seed or weight.
        tried = [replace(judged, safe=judged.safe or known.anchored or known.changes_more_than_words)]
    else:
        tried = until_safe(chain.from_iterable(lever(problem) for lever in guard.method.levers))
    return replace(stage, plan=best_of(tried), tried=(*stage.tried, *tried))


def blamed(guard: Guard, stage: StageRecord) -> StageRecord:
    """The stage with its trigger words, unless something other than the prompt is the cause."""
    plan = stage.plan
    is_cured_otherwise = plan and plan.prompt == stage.request.prompt and plan.changes_more_than_words
    if stage.triggers or not stage.traces or is_cured_otherwise or not guard.method.rewords:
        return stage
    return replace(stage, triggers=trigger_words(problem_of(guard, stage)))
