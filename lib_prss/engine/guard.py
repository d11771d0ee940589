"""One job's options and services, and the calibrated instruments that it has for a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..detect import calibration as first_step
from ..detect.first_step import Detector
from ..detect.signals import SIGNALS, Signal
from ..memory import Memory
from ..mitigate.rewrite import Rewriter
from ..mitigate.rewrite.edits import EditsRewriter
from ..mitigate.rewrite.proposals import Proposer
from ..model.batching import Predictor
from ..options import Options
from ..prompts.meaning import Meaning
from ..verify import calibration as recall
from ..verify.recall import Recall
from .calibrations import PROMPTS, CalibrationStore
from .methods import METHODS, Method


@dataclass(frozen=True)
class Guard:
    options: Options
    calibrations: CalibrationStore
    rewriter: Rewriter = field(default_factory=EditsRewriter)
    # What was found on a model, and what a rewriter answered.
    memory: Memory = field(default_factory=Memory)
    replies: Memory = field(default_factory=Memory)
    show_progress: Callable[[str], None] = lambda _: None
    check_cancelled: Callable[[], None] = lambda: None
    methods: dict[str, Method] = field(default_factory=METHODS.copy)

    @property
    def method(self) -> Method:
        return self.methods[self.options.method]

    @property
    def signal(self) -> Signal:
        return SIGNALS[self.options.signal]

    @property
    def delivers_copies(self) -> bool:
        """Whether an image that fails its check is delivered, marked as flagged."""
        return self.options.on_risk == "report" or (self.options.on_risk == "protect" and self.method.is_published)

    @property
    def false_alarms_each(self) -> float:
        """Either check can change an image, so they share the allowance. A published method acts on the first alone."""
        return self.options.false_alarms / (1 if self.method.is_published else 2)

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.rewriter, self.options.candidates, self.replies, self.check_cancelled)

    def progress(self, message: str) -> None:
        self.check_cancelled()
        self.show_progress(message)

    def detector(self, predictor: Predictor, shape: Sequence[int]) -> Detector:
        fixed = self.options.threshold
        threshold = fixed or first_step.threshold(
            self.calibrations.get(predictor.model, shape, self.signal, self.progress)["scores"], self.false_alarms_each
        )
        return Detector(predictor, shape, self.signal, threshold, not (fixed or self.signal.is_published), self.memory)

    def recall(self, predictor: Predictor, shape: Sequence[int], windows: int = 1) -> Recall:
        """`windows` is how many parts of one picture it will check."""
        calibration = self.calibrations.get(predictor.model, shape, None, self.progress)
        threshold = recall.threshold(calibration["scores"], self.false_alarms_each / windows)
        return Recall(predictor, shape, float(calibration["sigma"]), threshold)

    def meaning(self, predictor: Predictor) -> Meaning:
        key = ("centre", predictor.model.identity, predictor.model.networks)
        return Meaning(predictor.embed, lambda: self.memory.get(key, lambda: predictor.embed(PROMPTS[::4]).mean(0)))
