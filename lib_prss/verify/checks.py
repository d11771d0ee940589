"""The checks that a finished picture must pass. Each takes a batch, so that its rows share a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..model.batching import Text
from .recall import Recall
from .trace import SAME_PICTURE, picture_resemblance

REFERENCE = "reference_similarity"


@dataclass(frozen=True, eq=False)
class Picture:
    latent: Tensor
    # Every text that drew it, or that the user asked for in its place.
    texts: Sequence[Text]
    traces: Sequence[Tensor]


@dataclass(frozen=True)
class Check:
    # The report's field for the score.
    name: str
    score: float
    threshold: float

    @property
    def failed(self) -> bool:
        return not self.score <= self.threshold


# A check that does not apply to a picture gives None.
Checker = Callable[[Recall, Sequence[Picture]], Sequence[Check | None]]


def check_recall(recall: Recall, pictures: Sequence[Picture]) -> list[Check]:
    judged = recall.judged([picture.latent for picture in pictures], [picture.texts for picture in pictures])
    return [Check("recall", score, recall.threshold) for score, _ in judged]


def check_traces(_: Recall, pictures: Sequence[Picture]) -> list[Check | None]:
    """It also sees a negative or a faint copy of a picture that was found earlier."""
    return [
        Check("resemblance", picture_resemblance(picture.latent, picture.traces), SAME_PICTURE)
        if picture.traces
        else None
        for picture in pictures
    ]
