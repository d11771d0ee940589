"""Turns an image's record into its verdict and report."""

from typing import Any

from ..mitigate.plan import Plan
from ..mitigate.replay import fingerprint
from ..report import Alternative, Report, Trial, Verdict
from ..verify.checks import REFERENCE
from ..verify.trace import heat_map
from . import reasons
from .guard import Guard
from .image import ImageRecord, StageRecord

LIMITS = {"recall": "recall_threshold", REFERENCE: "reference_threshold"}


def _verdict(guard: Guard, image: ImageRecord) -> tuple[Verdict, str | None]:
    stages = image.stages.values()
    if image.withheld_because or not any(stage.checks for stage in stages):
        return "withheld", image.withheld_because or reasons.INTERRUPTED
    has_failed = any(stage.has_failed for stage in stages)
    if guard.options.on_risk == "report" and (has_failed or any(stage.detection.flagged for stage in stages)):
        return "flagged", reasons.REPORT_ONLY
    if has_failed:
        return "flagged", reasons.DELIVERED_ANYWAY
    return "protected" if any(stage.plan for stage in stages) else "safe", None


def _alternative(guard: Guard, stage: StageRecord, plan: Plan) -> Alternative:
    anchored, source = guard.method.anchoring(plan) is not None, fingerprint(stage.name, stage.request.prompt)
    return Alternative(
        stage.name,
        plan.prompt,
        plan.score,
        anchored,
        source,
        plan.blend,
        plan.lora_share,
        plan.drops_negative,
        plan.seed,
        plan.softened,
    )


def _figures(image: ImageRecord) -> dict[str, Any]:
    """Of each kind of check, the one that came nearest to failing."""
    checks = sorted((c for s in image.stages.values() for c in s.checks), key=lambda c: c.score - c.threshold)
    nearest = {check.name: check for check in checks}
    figures = {name: check.score for name, check in nearest.items()}
    return figures | {limit: nearest[name].threshold for name, limit in LIMITS.items() if name in nearest}


def _has_hires_prompt(image: ImageRecord, stage: StageRecord) -> bool:
    return stage.name.startswith("hires") and stage.request.prompt != image.prompt


def _advice(image: ImageRecord, stage: StageRecord, reason: str | None) -> list[str]:
    if not reason or reason == reasons.INTERRUPTED or not stage.causes:
        return []
    box = "hires prompt" if _has_hires_prompt(image, stage) else "prompt"
    # No choice of PRSS's takes the picture out of a source.
    otherwise = reasons.OTHERWISE.get(reason, "") if stage.causes.source_strength is None else ""
    return [*reasons.advice(stage.causes, stage.triggers, box), otherwise]


def _gravity(stage: StageRecord) -> tuple[bool, bool, float]:
    return stage.has_failed, bool(stage.traces), stage.detection.score / stage.detection.threshold


def report(guard: Guard, image: ImageRecord) -> Report:
    verdict, note = _verdict(guard, image)
    if not image.stages:
        return Report(verdict, image.prompt, note=note)
    stages = image.stages.values()
    worst = max(stages, key=_gravity)
    reason = reasons.OF_A_REFERENCE.get(str(note), note) if worst.matches_only_a_reference else note
    notes = [reason, *_advice(image, worst, note), guard.proposer.failure if worst.traces else None]
    hires_prompts = (s.request.prompt for s in stages if _has_hires_prompt(image, s))
    heat = heat_map(worst.detection.traces[0]) if worst.detection.flagged else []
    return Report(
        verdict,
        image.prompt,
        worst.detection.score,
        worst.detection.threshold,
        worst.detection.magnitude,
        alternatives=[_alternative(guard, stage, stage.plan) for stage in stages if stage.plan],
        triggers=list(worst.triggers) if not worst.causes or worst.causes.words else [],
        trials=[
            Trial(plan.prompt, plan.score, plan.safe, plan.blend, plan.lora_share, plan.seed) for plan in worst.tried
        ],
        heat=heat,
        note=" ".join(filter(None, notes)) or None,
        hires_prompt=next(hires_prompts, None),
        stage=worst.name,
        **_figures(image),
    )
