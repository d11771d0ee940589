"""Filters for batches of square grey pictures, from 0 to 255."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# A row or column is a ruled line if it is even over this share of its length. A margin's edge is shorter.
RULED, RULED_BY_A_MARGIN = 0.75, 0.25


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


def _unruled_rows(grey: Tensor, band: Tensor, reach: float) -> Tensor:
    blank = (grey - grey.mean(-1, True)).abs().mean(-1, True) < 0.5
    by_a_margin = _blurring(grey.shape[-1], reach) @ blank.float() > 0
    return band.mean(-1, True) ** 2 < torch.where(by_a_margin, RULED_BY_A_MARGIN, RULED) * (band**2).mean(-1, True)


def detail(grey: Tensor, finest: float = 0.7, coarsest: float = 3.0, faintest: float = 1.0) -> Tensor:
    """What lies between two blurs, at one strength wherever it is over `faintest` grey levels.

    Ruled lines are left out, since unrelated pictures share bars, margins and horizons.
    """
    band = blurred(grey, finest) - blurred(grey, coarsest)
    band = band / (blurred(band**2, coarsest) + faintest**2).sqrt()
    return band * _unruled_rows(grey, band, coarsest) * _unruled_rows(grey.mT, band.mT, coarsest).mT
