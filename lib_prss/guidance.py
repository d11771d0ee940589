"""Re-anchoring. `p`, `q`, `u` and `n` are predictions for the prompt, its alternative, "" and the negative prompt."""

from collections.abc import Callable, Sequence
from typing import Literal

from torch import Tensor

from .signals import Signal

Anchoring = Literal["none", "full", "graded"]
# The authors grade between 3 and 5 on their model. Only the ratio carries over to another.
HI_OVER_LO = 5 / 3
# At CFG scale 1 the authors' formula has no room to act.
LEAST_CEILING = 2.0


def reanchor(p: Tensor, q: Tensor, scale: float) -> Tensor:
    """PRSS's prompt re-anchoring, as published."""
    return p + scale * (q - p)


def anchor_weight(risk: float, lo: float, hi: float, scale: float) -> float:
    """The authors' `k`. It runs from 1 at `lo`, which is plain guidance on `q`, to `scale` at `hi`."""
    return 1 + (scale - 1) * min(1.0, max(0.0, (risk - lo) / (hi - lo)))


def reanchor_by_degrees(
    guided: Tensor, q: Tensor, u: Tensor, p: Callable[[], Tensor], scale: float, risk_of: Signal, lo: float
) -> Tensor:
    """The authors' `p + k(q - p) + (s - k)(q - u)`, as a correction to `guided` so a negative prompt still acts."""
    k = anchor_weight(float(risk_of(q - u)), lo, HI_OVER_LO * lo, max(scale, LEAST_CEILING))
    return guided if k == 1 else guided + (1 - k) * (p() - u)


def compose(parts: Sequence[Tensor] | Tensor, weights: Sequence[float], base: Tensor) -> Tensor:
    """The one prediction that guides as several joined by AND do."""
    return base + sum(weight * (part - base) for part, weight in zip(parts, weights, strict=True))
