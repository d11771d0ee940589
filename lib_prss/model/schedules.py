"""Noise levels: what a network's output means at one, and a plain sampler for renders that need no host."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

SIGMA_MIN = 0.03


def denoise(network: Callable[[Tensor], Tensor], latents: Tensor, sigma: float, predicts_v: bool) -> Tensor:
    """The clean latent according to a network that predicts noise or velocity."""
    shrink = (sigma**2 + 1) ** -0.5
    output = network(latents * shrink).float()
    return shrink * (shrink * latents - sigma * output) if predicts_v else latents - sigma * output


def karras_sigmas(sigma_max: float, steps: int) -> list[float]:
    """The noise levels of Karras et al. (2022), ending at 0."""
    return [sigma_max, *(torch.linspace(sigma_max ** (1 / 7), SIGMA_MIN ** (1 / 7), steps)[1:] ** 7).tolist(), 0.0]


def sample_euler(denoise: Callable[[Tensor, float], Tensor], noise: Tensor, sigmas: list[float]) -> Tensor:
    latents = noise * sigmas[0]
    for sigma, following in pairwise(sigmas):
        latents = torch.lerp(denoise(latents, sigma), latents, following / sigma)
    return latents
