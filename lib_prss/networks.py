"""What LoRAs do to the empty prompt. `p - u` cannot show that, so `u` is compared with the bare checkpoint's."""

from torch import Tensor

from .calibration import Calibration, calibration_probe
from .detection import NO_EFFECT, NetworkEffect
from .model import Model
from .probe import prefetch
from .signals import detail_score
from .verification import SAME_PICTURE, resemblance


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
        return NO_EFFECT
    return NetworkEffect(first) if resemblance(second, [first]) >= SAME_PICTURE else NetworkEffect(sharpens=True)
