"""Notices half-way that a drawing will be a copy, so that its remaining steps need not be drawn."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from ..model.latents import fine_detail
from ..verify.checks import Check, check_recall
from .causes import diagnosed
from .guard import Guard
from .image import ImageRecord

# Noise levels. A new picture gains most of its fine detail between them, and a memorized one has it from the start.
EARLY, HALF_WAY = 5.0, 2.0
# Detail that grows by less than this power of the fall in noise is worth a row of recall.
LEAST_GROWTH = 0.38
# A draft is easier to restore than a picture, and one that passes is checked again when it is finished.
MARGIN = 0.18


class Watch:
    """Over one drawing from pure noise. It reads the host's own predictions, so most images pay nothing."""

    def __init__(self, guard: Guard, stage: str, wanted: Sequence[ImageRecord]) -> None:
        self.guard, self.stage, self.wanted = guard, stage, wanted
        self.is_over = guard.method.is_published or guard.delivers_copies or check_recall not in guard.method.checks
        self.early: dict[ImageRecord, Tensor] = {}
        # Each draft that has failed. It stands for the picture, whether or not its batch is drawn to the end.
        self.lost: dict[ImageRecord, Tensor] = {}

    @property
    def is_all_lost(self) -> bool:
        return bool(self.lost) and all(image in self.lost or image.withheld_because for image in self.wanted)

    def see(self, sigma: float, predicted: Callable[[ImageRecord], Tensor]) -> None:
        """After each step. `predicted` gives the clean latent under an image's prompt, without guidance."""
        if self.is_over or sigma > EARLY or (self.early and sigma > HALF_WAY):
            return
        self.is_over = sigma <= HALF_WAY
        for image in filter(self._follows_its_prompt, self.wanted):
            draft = predicted(image).float().clone()
            detail = fine_detail(draft).norm() * sigma**LEAST_GROWTH
            if not self.is_over:
                self.early[image] = detail
            elif image in self.early and detail < self.early[image]:
                self._check(image, draft)

    def _follows_its_prompt(self, image: ImageRecord) -> bool:
        """Otherwise the finished picture may lie far from what the prompt predicts."""
        stage = image.stages[self.stage]
        is_anchored = stage.plan and self.guard.method.anchoring(stage.plan)
        is_one_text = len(stage.detector.model.readings(stage.request.prompt)) == 1
        return is_one_text and not (is_anchored or stage.request.negative_attracts or image.withheld_because)

    def _check(self, image: ImageRecord, draft: Tensor) -> None:
        stage = image.stages[self.stage]
        (score,) = stage.recall.scores([draft], [stage.texts])
        if score > stage.recall.threshold + MARGIN:
            failed = replace(stage, checks=(Check("recall", score, stage.recall.threshold),))
            image.stages[self.stage], self.lost[image] = diagnosed(self.guard, failed, draft), draft
