"""A latent's size class, and its detail at two scales."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

LARGEST_SIDE = 128


def nominal_side(shape: Sequence[int]) -> int:
    """The side of the square latent that stands for this shape. Sizes within a factor of 4 in area share one."""
    return min(LARGEST_SIDE, 1 << int(math.log2(shape[-2] * shape[-1]) / 2 + 0.35))


def resized(latent: Tensor, shape: Sequence[int]) -> Tensor:
    if latent.shape[-2:] == tuple(shape[-2:]):
        return latent
    # Apple's GPUs cannot average areas of every size.
    return interpolate(latent[None].float().cpu(), tuple(shape[-2:]), mode="area")[0].to(latent.device)


def moving_average(latent: Tensor, reach: int) -> Tensor:
    for padding in ((reach, 0), (0, reach)):
        latent = avg_pool2d(latent, [2 * side + 1 for side in padding], 1, padding, count_include_pad=False)
    return latent


def blur(latent: Tensor) -> Tensor:
    """Over about a third of the frame. It is as wide for all sizes that share a calibration."""
    return moving_average(latent, max(1, nominal_side(latent.shape) // 6))


def detail(latent: Tensor) -> Tensor:
    """A latent without its overall colour and broad gradients, which ordinary prompts set too."""
    return latent - blur(latent)


def fine_detail(latent: Tensor) -> Tensor:
    """What sets each cell apart from its neighbours."""
    return latent - moving_average(latent, 1)
