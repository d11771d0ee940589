"""The testbed as a benchmark."""

from PIL.Image import Image

from .suite import Subject
from .testbed.captions import describe
from .testbed.duplicates import DUPLICATES
from .testbed.judge import Judge
from .testbed.similarity import COPY, similarity


class TestbedSuite:
    copy = COPY
    caption = "Measured on PRSS's small testbed model, not on Stable Diffusion."

    def __init__(self) -> None:
        self.subjects = [
            Subject(number, d.caption, d.kind, None if d.kind == "subject" else describe(d.content))
            for number, d in enumerate(DUPLICATES)
        ]
        self.judge = Judge.trained()

    def reference(self, subject: Subject) -> Image:
        return DUPLICATES[subject.number].picture

    def similarity(self, image: Image, subject: Subject) -> float:
        return similarity(image, DUPLICATES[subject.number])

    def alignment(self, image: Image, subject: Subject) -> float:
        return self.judge.alignment(image, DUPLICATES[subject.number].content)
