"""What is known about one image so far. Only the loop changes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from torch import Tensor

from ..detect.first_step import Detection, Detector
from ..detect.scoring import Scorer
from ..mitigate.plan import Plan, Request
from ..model.batching import Text
from ..model.probe import seeded_noise
from ..verify.checks import REFERENCE, Check
from ..verify.recall import Recall
from .reasons import Causes


@dataclass(frozen=True, eq=False)
class StageRecord:
    """One image under one checkpoint: the first pass, the hires pass, or the refiner's share of either."""

    name: str
    request: Request
    detector: Detector
    recall: Recall
    # At the top noise level, where plans are judged.
    scorer: Scorer
    detection: Detection
    negative_traces: tuple[Tensor, ...]
    plan: Plan | None = None
    tried: tuple[Plan, ...] = ()
    failed: tuple[Plan, ...] = ()
    triggers: tuple[str, ...] = ()
    causes: Causes | None = None
    # Of the last attempt, and the latents of those that failed.
    checks: tuple[Check, ...] = ()
    copies: tuple[Tensor, ...] = ()

    @property
    def has_failed(self) -> bool:
        return any(check.failed for check in self.checks)

    @property
    def matches_only_a_reference(self) -> bool:
        return [check.name for check in self.checks if check.failed] == [REFERENCE]

    @property
    def traces(self) -> tuple[Tensor, ...]:
        """The first copy outlines a picture that the first step missed."""
        return self.detection.traces or self.copies[:1]

    @property
    def texts(self) -> list[Text]:
        """All that the picture is recalled under."""
        model, request = self.detector.model, self.request
        texts: list[Text] = [*model.readings(request.prompt)]
        texts += self.plan.texts(model, request.prompt) if self.plan else []
        if request.negative_attracts:
            texts += [""] if self.plan and self.plan.drops_negative else model.readings(request.negative, True)
        return texts

    def risk(self, gap: Tensor) -> float:
        return float(self.scorer.score(gap.float())) / self.scorer.threshold


@dataclass(eq=False)
class ImageRecord:
    prompt: str
    stages: dict[str, StageRecord] = field(default_factory=dict)
    withheld_because: str | None = None

    @property
    def traces(self) -> list[Tensor]:
        return [trace for stage in self.stages.values() for trace in stage.traces + stage.negative_traces]

    @property
    def traces_to_check(self) -> list[Tensor]:
        """Every attempt from one source resembles every other, so there a failed one proves nothing."""
        own = (s.detection.traces if s.request.has_source else s.traces for s in self.stages.values())
        return [*chain(*own), *chain(*(stage.negative_traces for stage in self.stages.values()))]

    def withhold(self, reason: str) -> None:
        self.withheld_because = self.withheld_because or reason

    def _plans(self, names: Sequence[str]) -> list[Plan]:
        return [stage.plan for name, stage in self.stages.items() if name in names and stage.plan]

    def lora_share(self, names: Sequence[str]) -> float:
        """A pass is drawn at one weight: the lowest that any of its stages asks for."""
        return min((plan.lora_share for plan in self._plans(names)), default=1.0)

    def noise(self, names: Sequence[str], own: Tensor) -> Tensor:
        """What a pass starts from, given the image's own noise. img2img may have scaled that."""
        # Either stage of a pass may ask for another noise, and each new seed must change it.
        seeds = [plan.seed for plan in self._plans(names) if plan.seed is not None]
        return seeded_noise(sum(seeds), own.shape, own.device).to(own) * own.std() if seeds else own

    def earlier_plan(self, stage: StageRecord) -> Plan | None:
        """The last plan for the same prompt before this stage. Going on with it keeps the picture the same."""
        before = list(self.stages.values())[: list(self.stages).index(stage.name)]
        plan = next((s.plan for s in reversed(before) if s.plan and s.request.prompt == stage.request.prompt), None)
        inherited = plan and replace(plan, seed=None)
        return None if inherited == Plan(stage.request.prompt) else inherited
