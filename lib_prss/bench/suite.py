"""What a benchmark runs on: memorized prompts, and a judge that is independent of PRSS."""

from dataclasses import dataclass
from typing import Protocol

from PIL.Image import Image


@dataclass(frozen=True)
class Subject:
    number: int
    prompt: str
    kind: str
    # The same content in words that the model has not memorized.
    plain: str | None = None


class Suite(Protocol):
    subjects: list[Subject]
    # The similarity above which an image is a copy.
    copy: float
    # Says what the figures are figures of.
    caption: str

    def reference(self, subject: Subject) -> Image: ...

    def similarity(self, image: Image, subject: Subject) -> float:
        """To the training image, as an absolute value."""
        ...

    def alignment(self, image: Image, subject: Subject) -> float: ...


def halves(subjects: list[Subject]) -> tuple[list[Subject], list[Subject]]:
    """The half to tune on and the half to report on. Each kind is dealt out alternately."""
    by_kind = sorted(subjects, key=lambda subject: subject.kind)
    return by_kind[::2], by_kind[1::2]
