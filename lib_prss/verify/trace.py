"""Compares latents with a trace: the outline of the memorized picture that a flagged first step gives away."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..model.latents import blur, detail, fine_detail, resized

# The resemblance from which two latents show one picture.
SAME_PICTURE = 0.5
# Guidance draws a negative burnt, so it correlates about half as well as a copy. Recall cannot see one at all.
NEGATIVE_GAIN = 2.0


def _correlation(latent: Tensor, trace: Tensor) -> float:
    found, sought = detail(resized(latent.to(trace), trace.shape)), detail(trace)
    # A partial copy matches only where the trace has something to show.
    weight = blur(sought.square().mean(0, keepdim=True)).sqrt()
    energy = (weight * found.square()).sum() * (weight * sought.square()).sum()
    return float((weight * found * sought).sum() / energy.sqrt().clamp(min=1e-12))


def resemblance(latent: Tensor, traces: Iterable[Tensor]) -> float:
    """From 0 to 1, to the nearest trace or its negative."""
    return max((abs(_correlation(latent, trace)) for trace in traces), default=0.0)


def picture_resemblance(picture: Tensor, traces: Iterable[Tensor]) -> float:
    """The same for a finished picture, where a negative counts for more."""
    correlations = (_correlation(picture, trace) for trace in traces)
    return max((max(found, min(-NEGATIVE_GAIN * found, 1.0)) for found in correlations), default=0.0)


def share_of(picture: Tensor, latent: Tensor) -> float:
    """How much of a picture's fine detail a latent holds."""
    sought = fine_detail(resized(picture.to(latent), latent.shape))
    return float((fine_detail(latent) * sought).sum() / sought.square().sum().clamp(min=1e-12))


def heat_map(trace: Tensor, cells: int = 5) -> list[list[float]]:
    energy = adaptive_avg_pool2d(detail(trace).square().mean(0, keepdim=True).cpu(), cells)[0].sqrt()
    return [[round(value, 2) for value in row] for row in (energy / energy.max().clamp(min=1e-12)).tolist()]
