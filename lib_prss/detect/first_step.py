"""Decides from a first step whether an image needs steering before it is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ..errors import Refused
from ..memory import Memory
from ..model.batching import Predictor
from ..model.probe import Probe
from ..model.protocol import Model
from ..verify.trace import SAME_PICTURE, resemblance
from .scoring import Scorer
from .signals import Signal, magnitude

MOST_READINGS = 64
SECOND_SEED = 0x5353_5250


def distinct_readings(model: Model, prompt: str, is_negative: bool = False) -> list[str]:
    readings = list(dict.fromkeys(model.readings(prompt, is_negative)))
    if len(readings) > MOST_READINGS:
        raise Refused(f"PRSS checks up to {MOST_READINGS} texts a prompt. AND and [...] make more of {prompt!r:.60}.")
    return readings


@dataclass(frozen=True, eq=False)
class Detection:
    score: float
    threshold: float
    magnitude: float
    # Outlines of the memorized pictures that were found.
    traces: tuple[Tensor, ...] = ()

    @property
    def flagged(self) -> bool:
        return bool(self.traces)


class Detector:
    """For one model at one size. With `confirms`, a high score counts only if a second, fixed noise bears it out."""

    def __init__(
        self,
        predictor: Predictor,
        shape: Sequence[int],
        signal: Signal,
        threshold: float,
        confirms: bool,
        memory: Memory,
    ) -> None:
        self.model, self.signal, self.threshold, self.confirms = predictor.model, signal, threshold, confirms
        self.fixed_probe, self.memory = Probe.seeded(predictor, shape, SECOND_SEED), memory
        # All that results on the fixed noise depend on, besides the texts.
        self.setting = (self.model.identity, self.model.networks, tuple(shape), signal.name, threshold)

    def scorer(self, probe: Probe, prompt: str) -> Scorer:
        return Scorer.for_prompt(probe, self.signal, prompt, self.threshold)

    def fixed_scorer(self, prompt: str) -> Scorer:
        """The empty prompt's prediction on the fixed noise serves every prompt."""
        probe = self.fixed_probe
        if "" not in probe.clean:
            predict = partial(probe.predictor.predict, [""], [probe.latent], probe.sigma)
            probe.learn("", self.memory.get(("empty", *self.setting), lambda: predict()[0].cpu()).to(probe.latent))
        return self.scorer(probe, prompt)

    def detect(self, scorer: Scorer, readings: Sequence[str], ahead: Callable[[], list[str]] = list) -> Detection:
        """`ahead` gives the texts that will probably be tried if it is flagged. They share the second look's call."""

        def second_look() -> Detection:
            fixed = self.fixed_scorer(readings[0])
            fixed.probe.gaps([*readings, *ahead()])
            return self._read(fixed, readings)

        own = self._read(scorer, readings)
        if not own.flagged or (scorer.probe.is_at_top and not self.confirms):
            return own
        second = self.memory.get(("second look", *self.setting, *readings), second_look)
        if not second.flagged:
            return second
        # The threshold is the bare checkpoint's. A LoRA may sharpen every first step, with another picture each time.
        is_one_picture = any(resemblance(trace, second.traces) >= SAME_PICTURE for trace in own.traces)
        if self.confirms and self.model.networks and not is_one_picture:
            return Detection(own.score, own.threshold, own.magnitude)
        return own if scorer.probe.is_at_top else second

    def _read(self, scorer: Scorer, readings: Sequence[str]) -> Detection:
        published = float(magnitude(scorer.probe.gaps(readings)[0], scorer.probe.sigma))
        traces = tuple(trace.cpu() for trace in scorer.traces(readings))
        return Detection(scorer.highest(readings), self.threshold, published, traces)
