"""What LoRAs do to the empty prompt. `p - u` cannot show that, so `u` is compared with the bare checkpoint's."""

from dataclasses import dataclass

from torch import Tensor

from .calibration import Calibration, calibration_probe
from .model import Model
from .probe import prefetch
from .signals import detail_score
from .verification import SAME_PICTURE, resemblance


@dataclass(frozen=True, eq=False)
class NetworkEffect:
    # The picture that an overfitted LoRA draws whatever the prompt.
    trace: Tensor | None = None
    # A few-step LoRA, such as LCM's, makes every first step sharp, with another picture on each noise.
    sharpens: bool = False


def bends(model: Model, calibration: Calibration) -> list[Tensor]:
    """How the empty prompt's first step has moved, on two noises."""
    gaps = []
    for number, blank in enumerate(calibration.blanks):
        probe = calibration_probe(model, blank.shape, number)
        prefetch([(probe, "")])
        gaps.append(probe.clean[""].cpu() - blank)
    return gaps


def network_effect(gaps: list[Tensor], threshold: float) -> NetworkEffect:
    first, second = gaps
    if min(detail_score(first), detail_score(second)) <= threshold:
        return NetworkEffect()
    return NetworkEffect(first) if resemblance(second, [first]) >= SAME_PICTURE else NetworkEffect(sharpens=True)
