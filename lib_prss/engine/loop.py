"""Each image's loop: detect, plan, draw, check, and again.

A host lends its own first step to detection, so it calls `open_stage` from inside its first drawing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ..detect.first_step import Detector, distinct_readings
from ..errors import Cancelled
from ..mitigate.plan import Request
from ..model.probe import Probe, prefetch
from ..verify.checks import Picture
from ..verify.recall import Recall
from . import reasons
from .causes import diagnosed
from .guard import Guard
from .image import ImageRecord, StageRecord
from .planning import blamed, likely_first, planned

MOST_ATTEMPTS = 8
# A prediction from part-way is a blur of many pictures, and a blur is easier to restore.
DRAFT_MARGIN = 0.09


@dataclass(frozen=True, eq=False)
class Drawing:
    latents: Tensor
    # The stage that drew the last step, if any was drawn.
    stage: str | None
    is_finished: bool = True
    # Why the host cannot draw this batch again, if it cannot.
    no_retry: str | None = None
    # The drafts of those images that have already failed their check.
    lost: Mapping[ImageRecord, Tensor] = field(default_factory=dict)


class Canvas(Protocol):
    """One pass of a host's sampler over a batch."""

    @property
    def stage_names(self) -> tuple[str, ...]: ...

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        """Draws the whole batch from its first noise, each image by its plans. Only the wanted ones must come out."""
        ...


def draw_checked(guard: Guard, canvas: Canvas, images: Sequence[ImageRecord]) -> Tensor:
    """The batch's latents. Each has passed its checks, is marked as a copy at the user's wish, or is blank."""
    names, kept = canvas.stage_names, dict[ImageRecord, Tensor]()

    def waiting_at(share: float | None = None) -> list[ImageRecord]:
        waiting = (image for image in images if image not in kept and not image.withheld_because)
        return [image for image in waiting if share in (None, image.lora_share(names))]

    while True:
        share = max((image.lora_share(names) for image in waiting_at()), default=1.0)
        drawing = canvas.draw(waiting_at(share), share)
        drawn = {image: drawing.latents[images.index(image)] for image in waiting_at(share)}
        if drawing.stage:
            check_stage(guard, drawing.stage, {image: drawn[image] for image in drawn if image not in drawing.lost})
        for image, finished in drawn.items():
            latent = drawing.lost.get(image, finished)
            if _passes(guard, image, names, drawing):
                kept[image] = latent
            else:
                _plan_again(guard, image, names, drawing, latent)
        for image in waiting_at() if drawing.no_retry else ():
            image.withhold(str(drawing.no_retry))
        if not waiting_at():
            guard.show_progress("")
            return torch.stack([kept.get(image, torch.zeros_like(drawing.latents[0])) for image in images])


def open_stage(
    guard: Guard, name: str, images: Sequence[ImageRecord], requests: Sequence[Request], probes: Sequence[Probe]
) -> None:
    """Detects on each image's first step, and plans for those that need it."""
    predictor, shape, model = probes[0].predictor, probes[0].latent.shape, probes[0].model
    # First, so that a prompt with too many readings is refused before any calibration.
    texts = [[*distinct_readings(model, r.prompt), *distinct_readings(model, r.negative, True)] for r in requests]
    detector, recall = guard.detector(predictor, shape), guard.recall(predictor, shape)
    known = [_judged_before(image, request, detector) for image, request in zip(images, requests, strict=True)]
    new = [(probe, asked) for probe, asked, earlier in zip(probes, texts, known, strict=True) if not earlier]
    prefetch((probe, text) for probe, asked in new for text in ["", *asked])

    for image, request, probe, earlier in zip(images, requests, probes, known, strict=True):
        if earlier:
            stage = replace(earlier, name=name, request=request, plan=None, tried=(), failed=(), checks=(), copies=())
        else:
            stage = _detected(guard, name, request, detector, recall, probe)
        image.stages[name] = stage
        if stage.detection.flagged and guard.options.on_risk == "block":
            image.withhold(reasons.BLOCKED)
        _plan(guard, image, stage)
        if stage.detection.flagged and not image.stages[name].plan:
            image.stages[name] = diagnosed(guard, image.stages[name])
    guard.show_progress("")


def check_stage(guard: Guard, name: str, latents: dict[ImageRecord, Tensor], is_draft: bool = False) -> None:
    """Checks latents under a stage's checkpoint, which must be the one loaded."""
    if not latents:
        return
    stages = [image.stages[name] for image in latents]
    pictures = [Picture(latent, image.stages[name].texts, image.traces_to_check) for image, latent in latents.items()]
    recall = replace(stages[0].recall, threshold=stages[0].recall.threshold + is_draft * DRAFT_MARGIN)
    results = zip(*(check(recall, pictures) for check in guard.method.checks), strict=True)
    for image, stage, checks in zip(latents, stages, results, strict=True):
        checked = replace(stage, checks=tuple(filter(None, checks)))
        image.stages[name] = diagnosed(guard, checked, latents[image]) if checked.has_failed else checked


def must_stay_unseen(guard: Guard, image: ImageRecord) -> bool:
    """Whether an unfinished picture is likely to give a memorized one away."""
    return bool(image.withheld_because) or (bool(image.traces) and guard.options.on_risk != "report")


def blank(latents: Tensor, rows: list[bool]) -> Tensor:
    hidden = torch.tensor(rows, device=latents.device)[:, None, None, None]
    return latents.masked_fill(hidden, 0) if any(rows) else latents


def _judged_before(image: ImageRecord, request: Request, detector: Detector) -> StageRecord | None:
    same = (s for s in image.stages.values() if s.detector.setting == detector.setting)
    return next((s for s in same if (s.request.prompt, s.request.negative) == (request.prompt, request.negative)), None)


def _detected(
    guard: Guard, name: str, request: Request, detector: Detector, recall: Recall, probe: Probe
) -> StageRecord:
    model, scorer = probe.model, detector.scorer(probe, request.prompt)
    ahead = partial(likely_first, guard, request.prompt, model.names)
    detection = detector.detect(scorer, distinct_readings(model, request.prompt), ahead)
    negative = detector.detect(scorer, distinct_readings(model, request.negative, True))
    judge = scorer if probe.is_at_top else detector.scorer(detector.fixed_probe, request.prompt)
    return StageRecord(name, request, detector, recall, judge, detection, negative.traces)


def _plan(guard: Guard, image: ImageRecord, stage: StageRecord) -> None:
    earlier = None if guard.method.is_published and not stage.detection.flagged else image.earlier_plan(stage)
    if (stage.traces or earlier) and guard.options.on_risk == "protect" and not image.withheld_because:
        stage = planned(guard, stage, earlier)
        if not stage.plan:
            image.withhold(reasons.NO_WAY_OUT)
    image.stages[stage.name] = blamed(guard, stage)


def _passes(guard: Guard, image: ImageRecord, names: tuple[str, ...], drawing: Drawing) -> bool:
    # A pass that drew no step hands back its input, which counts only if an earlier pass has checked it.
    is_checked = drawing.stage is not None or any(stage.checks for stage in image.stages.values())
    if image in drawing.lost or not is_checked or (not drawing.is_finished and must_stay_unseen(guard, image)):
        return False
    return guard.delivers_copies or not any(image.stages[name].has_failed for name in names if name in image.stages)


def _plan_again(guard: Guard, image: ImageRecord, names: tuple[str, ...], drawing: Drawing, latent: Tensor) -> None:
    stages = [image.stages[name] for name in names if name in image.stages]
    if not drawing.is_finished:
        image.withhold(reasons.INTERRUPTED)
    elif guard.options.on_risk == "block":
        image.withhold(reasons.BLOCKED_PICTURE)
    elif drawing.no_retry:
        image.withhold(drawing.no_retry)
    elif any(s.matches_only_a_reference and s.causes and s.causes.source_strength is not None for s in stages):
        image.withhold(reasons.SOURCE_IS_A_REFERENCE)  # another attempt could only slip under the limit
    elif max(len(stage.copies) for stage in stages) + 1 >= MOST_ATTEMPTS:
        image.withhold(reasons.NO_WAY_OUT)
    try:
        for stage in stages:
            failed = (*stage.failed, stage.plan) if stage.plan else stage.failed
            copies = (*stage.copies, latent.float().cpu()) if stage.has_failed or stage.plan else stage.copies
            if not image.withheld_because:
                _plan(guard, image, replace(stage, failed=failed, copies=copies))
    except Cancelled:
        image.withhold(reasons.INTERRUPTED)
