"""Re-anchoring. `p`, `q`, `u` and `n` are predictions for the prompt, its alternative, "" and the negative prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

# The authors grade between 3 and 5 on their model. Only the ratio carries over to another.
HI_OVER_LO = 5 / 3
# At CFG scale 1 the authors' formula has no room to act.
LEAST_CEILING = 2.0
# The share of guidance that a softened step keeps: CFG scale 7 becomes 3.
SOFT_SHARE = 1 / 3


@dataclass(frozen=True)
class Step:
    """What a host supplies for one image at one step. `p` and `u` may cost a row, so they are made when asked for."""

    # The host's own guidance on `q`.
    guided: Tensor
    q: Tensor
    p: Callable[[], Tensor]
    u: Callable[[], Tensor]
    scale: float
    # A gap's score, as a multiple of the threshold.
    risk: Callable[[Tensor], float]


Guidance = Callable[[Step], Tensor]


def reanchor(step: Step) -> Tensor:
    """PRSS's prompt re-anchoring, as published."""
    p = step.p()
    return p + step.scale * (step.q - p)


def anchor_weight(risk: float, lo: float, hi: float, scale: float) -> float:
    """The authors' `k`. It runs from 1 at `lo`, which is plain guidance on `q`, to `scale` at `hi`."""
    return 1 + (scale - 1) * min(1.0, max(0.0, (risk - lo) / (hi - lo)))


def reanchor_by_degrees(step: Step) -> Tensor:
    """The authors' `p + k(q - p) + (s - k)(q - u)`, as a correction to `guided` so a negative prompt still acts."""
    u = step.u()
    k = anchor_weight(step.risk(step.q - u), 1, HI_OVER_LO, max(step.scale, LEAST_CEILING))
    return step.guided if k == 1 else step.guided + (1 - k) * (step.p() - u)


def softened(then: Guidance | None, step: Step) -> Tensor:
    guided = step.q.lerp(step.guided.to(step.q), SOFT_SHARE).to(step.guided)
    return then(replace(step, guided=guided, scale=1 + SOFT_SHARE * (step.scale - 1))) if then else guided


def compose(parts: Sequence[Tensor] | Tensor, weights: Sequence[float], base: Tensor) -> Tensor:
    """The one prediction that guides as several joined by AND do."""
    return base + sum(weight * (part - base) for part, weight in zip(parts, weights, strict=True))
