"""Filters for batches of square grey pictures, from 0 to 255."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# Widths of blurs, in pixels.
GRAIN, SHADING, LINE = 0.7, 3.0, 12.0


@cache
def _blurring(side: int, width: float) -> Tensor:
    places = torch.arange(side, dtype=torch.float32)
    distances = (places[:, None] - places) / width
    # The tails would be denormal numbers, which slow a CPU down many times.
    return functional.normalize((-(distances**2) / 2).exp() * (distances.abs() < 4), p=1)


def blurred(grey: Tensor, width: float) -> Tensor:
    blurring = _blurring(grey.shape[-1], width)
    return blurring @ grey @ blurring.T


def shrunk(grey: Tensor, side: int) -> Tensor:
    return functional.interpolate(grey[:, None], side, mode="bilinear", antialias=True)[:, 0]


def detail(grey: Tensor) -> Tensor:
    """Without grain, shading, and long level or upright lines: unrelated pictures share bars, borders and horizons."""
    band, along = blurred(grey, GRAIN) - blurred(grey, SHADING), _blurring(grey.shape[-1], LINE)
    band = band - along @ band
    return band - band @ along.T


def evened(band: Tensor, faintest: float) -> Tensor:
    """Detail at one strength everywhere, except where it is under `faintest` grey levels."""
    return band / (blurred(band**2, SHADING) + faintest**2).sqrt()
