"""Scores of how strongly a first step points at one picture. A gap is `p - u` as clean latents."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn.functional import avg_pool2d

from .attention import ending_mask
from .probe import Probe

Signal = Callable[[Tensor], Tensor]
PAPER_LATENT_SIZE = 4 * 64 * 64
LARGEST_SIDE = 128


def nominal_side(shape: Sequence[int]) -> int:
    """The side of the square latent that stands for this shape. Sizes within a factor of 4 in area share one."""
    return min(LARGEST_SIDE, 1 << int(math.log2(shape[-2] * shape[-1]) / 2 + 0.35))


def blur(latent: Tensor) -> Tensor:
    """A moving average over about a third of the frame. It is as wide for all sizes that share a calibration."""
    reach = max(1, nominal_side(latent.shape) // 6)
    for padding in ((reach, 0), (0, reach)):
        latent = avg_pool2d(latent, [2 * side + 1 for side in padding], 1, padding, count_include_pad=False)
    return latent


def detail(latent: Tensor) -> Tensor:
    """A latent without its overall colour and broad gradients, which ordinary prompts set too."""
    return latent - blur(latent)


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


def masked_magnitude(gap: Tensor, sigma: float, mask: Tensor) -> Tensor:
    """Bright Ending's `m' = ||(p - u) * A|| / mean(A)`."""
    return magnitude(gap * mask, sigma) / mask.mean()


def make_signal(name: str, probe: Probe, text: str) -> Signal:
    """The scorer for one image. The paper's signals are scaled to what they would be at 512x512."""
    if name == "auto":
        return detail_score
    sigma, scale = probe.model.sigma_max, (PAPER_LATENT_SIZE / probe.noise.numel()) ** 0.5
    if name == "magnitude":
        return lambda gap: scale * magnitude(gap, sigma)
    mask = ending_mask(probe, text)
    return lambda gap: scale * masked_magnitude(gap, sigma, mask.clone())  # for gradients, out of inference mode
