"""Scores of how strongly a first step points at one picture. A gap is `p - u` as clean latents."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..model.latents import detail
from ..model.probe import Probe
from .attention import ending_mask

Score = Callable[[Tensor], Tensor]
PAPER_LATENT_SIZE = 4 * 64 * 64


def detail_score(gap: Tensor) -> Tensor:
    """The first step predicts the mean of all pictures that fit. It has detail only if they are one picture."""
    return detail(gap).square().mean().sqrt()


def added_by_prompt(gap: Tensor, empty: Tensor) -> Tensor:
    """On some noises the empty prompt starts a picture of its own. A prompt that only cancels it adds nothing."""
    own = detail(empty)
    overlap = (detail(gap) * own).sum() / own.square().sum().clamp(min=1e-12)
    return gap - overlap.clamp(max=0) * empty


def magnitude(gap: Tensor, sigma: float) -> Tensor:
    """The paper's `m = ||p - u||`, in noise space."""
    return gap.norm() / sigma


def _magnitude_at_512(probe: Probe, _text: str) -> Score:
    return lambda gap: (PAPER_LATENT_SIZE / probe.latent.numel()) ** 0.5 * magnitude(gap, probe.model.sigma_max)


def _masked_magnitude(probe: Probe, text: str) -> Score:
    """Bright Ending's `m' = ||(p - u) * A|| / mean(A)`."""
    mask, score = ending_mask(probe, text), _magnitude_at_512(probe, text)
    return lambda gap: score(gap * mask.clone()) / mask.mean()  # the copy is out of inference mode, for gradients


@dataclass(frozen=True)
class Signal:
    name: str
    # Given one image's probe and prompt.
    make_score: Callable[[Probe, str], Score]
    # Given a gap and the empty prompt's clean latent, the part of the gap that counts.
    counted: Callable[[Tensor, Tensor], Tensor] = lambda gap, _: gap
    # A published signal is read once, at the top noise level. Ours reads any first step, and then confirms it there.
    is_published: bool = True
    # Whether each prompt costs a whole render.
    renders: bool = False


SIGNALS = {
    signal.name: signal
    for signal in (
        Signal("auto", lambda *_: detail_score, added_by_prompt, is_published=False),
        Signal("magnitude", _magnitude_at_512),
        Signal("masked", _masked_magnitude, renders=True),
    )
}
