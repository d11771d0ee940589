"""What was asked for, how it may be drawn instead, and the choice among such plans."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from ..detect.first_step import Detector
from ..detect.scoring import Scorer
from ..model.batching import Predictor, Text
from ..model.protocol import Condition, Model
from ..verify.recall import Recall
from .rewrite.proposals import Proposer

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    prompt: str
    negative: str = ""
    # Where the CFG scale times the prompt's weights is under 1, the picture moves towards the negative prompt.
    negative_attracts: bool = False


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
    # What stands in for a reading of the prompt.
    embeddings: Mapping[str, Text] = field(default_factory=dict, compare=False)
    score: float = field(default=0.0, compare=False)
    safe: bool = field(default=True, compare=False)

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
    # On the image's own noise.
    scorer: Scorer
    flagged: bool
    # Outlines of the pictures to keep away from, and of those that the negative prompt brings up.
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

    def remembered(self, topic: object, compute: Callable[[], T]) -> T:
        """Work on a flagged prompt is done on a fixed noise, so it serves later jobs and changes none of them."""
        return self.detector.memory.get(self._key(topic), compute) if self.flagged else compute()

    def forget(self, topic: object) -> None:
        self.detector.memory.forget(self._key(topic))

    def _key(self, topic: object) -> tuple[object, ...]:
        prompt = self.request.prompt
        return topic, *self.detector.setting, self.screens, prompt, *self.model.readings(prompt)

    def judge(self, plan: Plan, bar: float = 1.0) -> Plan:
        texts = plan.texts(self.model, self.request.prompt)
        risk = self.scorer.risk(texts, self.traces if self.screens else ())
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
