"""Calibrates again at the user's wish, and tells which calibrations are in force."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..detect.signals import SIGNALS, Signal
from ..errors import Refused
from ..model.batching import Predictor
from ..model.latents import LARGEST_SIDE
from ..model.probe import Probe
from ..model.protocol import Model
from ..options import Options
from .calibrations import CalibrationStore, own_prompts
from .forecast import forecast
from .guard import Guard

OWN_PROMPTS = range(40, 2001)
# A false alarm among the fewest prompts that are taken must not spoil the list.
FEWEST_KEPT = 30
SMALLEST_SIDE = 8


class TooFewOrdinary(Refused):
    def __init__(self, left_out: list[str], kept: int) -> None:
        super().__init__(f"Only {kept} of these prompts are ordinary, so nothing was changed. Add more.")
        self.left_out = left_out


def _memorized(guard: Guard, model: Model, shape: Sequence[int], prompts: Sequence[str]) -> list[str]:
    """By the built-in calibration and the default options. The stored calibration may itself be too loose."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        judge = replace(guard, options=Options(on_risk="report"), calibrations=CalibrationStore(Path(scratch)))
        for done, prompt in enumerate(prompts):
            guard.progress(f"looking for memorized prompts among yours ({done:,} of {len(prompts):,})")
            if forecast(judge, Probe.seeded(Predictor(model), shape), prompt).verdict != "safe":
                found.append(prompt)
    return found


def recalibrate(guard: Guard, model: Model, shape: Sequence[int], own: Sequence[str]) -> list[str]:
    """Returns the prompts that were left out. A few memorized ones would raise the threshold many times over."""
    own = list(dict.fromkeys(own))
    if own and len(own) not in OWN_PROMPTS:
        raise Refused(f"Calibration takes {OWN_PROMPTS[0]} to {OWN_PROMPTS[-1]:,} different prompts, not {len(own):,}.")
    left_out = _memorized(guard, model, shape, own)
    kept = [prompt for prompt in own if prompt not in left_out]
    if own and len(kept) < FEWEST_KEPT:
        raise TooFewOrdinary(left_out, len(kept))
    guard.calibrations.renew(model, shape, [guard.signal, None], guard.progress, kept)
    return left_out


@dataclass(frozen=True)
class InForce:
    shape: tuple[int, int, int]
    # None for the picture's check.
    signal: Signal | None
    # How many of the user's prompts it was made on, or None if its file does not say.
    own: int | None


def in_force(store: CalibrationStore, model: Model) -> Iterator[InForce]:
    """For this model, at every size. A side that does not halve evenly has a class of its own."""
    sides = (side + odd for side in range(SMALLEST_SIDE, LARGEST_SIDE + 1) if side.bit_count() == 1 for odd in (0, 1))
    for shape in ((4, side, side) for side in sides):
        for signal in (*SIGNALS.values(), None):
            if calibration := store.stored(model, shape, signal):
                yield InForce(shape, signal, own_prompts(calibration, signal))


def reset(store: CalibrationStore, model: Model) -> None:
    """Forgets all that may be the user's own. The built-in prompts serve again at the next job."""
    for found in list(in_force(store, model)):
        if found.own != 0:
            store.forget(model, found.shape, found.signal)
