"""What was asked for, how it may be drawn instead, and the choice among such plans."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from ..detect.first_step import Detector
from ..detect.scoring import Scorer
from ..model.batching import Predictor, Text
from ..model.protocol import Condition, Model
from ..prompts.meaning import Meaning
from ..verify.recall import Recall
from .rewrite.proposals import Proposer
from .tracing import Tracer

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Source:
    """A picture that the user brought."""

    latent: Tensor
    strength: float


@dataclass(frozen=True)
class Request:
    prompt: str
    seed: int = 0
    negative: str = ""
    # Where the CFG scale times the prompt's weights is under 1, the picture moves towards the negative prompt.
    negative_attracts: bool = False
    # img2img and the hires pass start from a picture.
    has_source: bool = False
    source: Source | None = None


@dataclass(frozen=True)
class Blend:
    """The embedding of one text, moved a share of the way to another's."""

    start: str
    end: str
    share: float

    def condition(self, predictor: Predictor) -> Condition:
        start, end = predictor.encode([self.start, self.end])
        # A shorter text is padded with its last token, as hosts pad a batch.
        tokens = torch.arange(len(start["crossattn"])).clamp(max=len(end["crossattn"]) - 1)
        end = {**end, "crossattn": end["crossattn"][tokens]}
        return {key: values + self.share * (end[key].to(values) - values) for key, values in start.items()}


@dataclass(frozen=True)
class Plan:
    """`prompt` has the syntax of the user's. The other fields are those of the report's `Alternative`."""

    prompt: str
    blend: float = 1.0
    lora_share: float = 1.0
    drops_negative: bool = False
    seed: int | None = None
    # Whether it counts as safe only with re-anchoring.
    anchored: bool = False
    softened: bool = False
    # What stands in for a reading of the prompt.
    embeddings: Mapping[str, Text] = field(default_factory=dict, compare=False)
    score: float = field(default=0.0, compare=False)
    safe: bool = field(default=True, compare=False)

    @property
    def changes_more_than_words(self) -> bool:
        return self.lora_share < 1 or self.drops_negative or self.seed is not None or self.softened

    def text(self, asked: str, own: str) -> Text:
        """What is drawn where the user's prompt reads `asked`, and this plan's reads `own`."""
        return self.embeddings.get(asked) or (own if self.blend == 1 else Blend(asked, own, self.blend))

    def texts(self, model: Model, prompt: str) -> list[Text]:
        return list(dict.fromkeys(map(self.text, model.readings(prompt), model.readings(self.prompt))))


@dataclass(frozen=True)
class Problem:
    """All that a lever may know about one image under one checkpoint."""

    request: Request
    detector: Detector
    recall: Recall
    proposer: Proposer
    meaning: Meaning
    # On the image's own noise.
    scorer: Scorer
    # Outlines of the pictures that the first steps of the prompt and of the negative prompt gave away.
    traces: tuple[Tensor, ...]
    negative_traces: tuple[Tensor, ...]
    # The last attempt, if it failed its check.
    copy: Tensor | None
    # The plan to build on, and those that have failed.
    current: Plan
    failed: tuple[Plan, ...]
    # Whether a plan must also not resemble the traces. The papers ask only for a low score.
    screens: bool
    progress: Callable[[str], None]

    @property
    def model(self) -> Model:
        return self.detector.model

    @property
    def missed(self) -> Tensor | None:
        """The copy, if it was drawn although the first step gave no warning."""
        return self.copy if self.current.safe or not self.traces else None

    @cached_property
    def own_tracer(self) -> Tracer:
        """By what this image has shown."""
        if self.missed is not None:
            return Tracer.by_copy(self.recall, self.missed, self.model.readings(self.request.prompt))
        return Tracer.by_first_step(self.scorer, self.traces if self.screens else ())

    @cached_property
    def tracer(self) -> Tracer:
        """For work that is remembered."""
        if self.missed is not None:
            return self.own_tracer
        scorer = self.detector.fixed_scorer(self.request.prompt)
        return Tracer.by_first_step(
            scorer, scorer.traces(self.model.readings(self.request.prompt)) if self.screens else ()
        )

    def remembered(self, topic: object, compute: Callable[[], T]) -> T:
        """Work on what first steps show is done on a fixed noise, so it serves later jobs and changes none of them."""
        return self.detector.memory.get(self._key(topic), compute) if self.missed is None else compute()

    def forget(self, topic: object) -> None:
        self.detector.memory.forget(self._key(topic))

    def _key(self, topic: object) -> tuple[object, ...]:
        prompt = self.request.prompt
        return topic, *self.detector.setting, self.screens, prompt, *self.model.readings(prompt)

    def judge(self, plan: Plan, bar: float = 1.0) -> Plan:
        texts = plan.texts(self.model, self.request.prompt)
        risk = max(self.own_tracer.risks(texts))
        return replace(plan, score=self.scorer.highest(texts), safe=risk <= bar)


# Yields judged plans that have not failed, the gentlest first. It is run only as far as needed.
Lever = Callable[[Problem], Iterator[Plan]]


def until_safe(plans: Iterable[Plan]) -> list[Plan]:
    tried = []
    for plan in plans:
        tried.append(plan)
        if plan.safe:
            break
    return tried


def best_of(tried: Sequence[Plan]) -> Plan | None:
    """The safe plan, or else the one with the lowest score."""
    return min(tried, key=lambda plan: (not plan.safe, plan.score), default=None)
