"""Finds how a reference lies over a picture.

Both span -1 to 1. A placement is [[x scale, x shift], [y scale, y shift]], from the picture's coordinates to the
reference's. A negative x scale mirrors.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from .description import Details
from .detail import blurred
from .dinov2 import GRID

SCALES = [1.08**step for step in range(-9, 6)]
SHIFTS = [step / 16 for step in range(-10, 11)]
OVERHANG = 0.15
TEMPERATURE = 0.05
LEAST_LOG_VOTE = -20  # a CPU is slow with numbers near 0
# These hold a placement still where there is little to go by.
DAMPING, LEAST_STRENGTH = 10, 0.05


def _centres(count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.float32) + 0.5) / count * 2 - 1


def _mirrored(placements: Tensor) -> Tensor:
    return placements * placements.new_tensor([[-1, 1], [1, 1]])


@cache
def _spans() -> tuple[Tensor, Tensor]:
    """Scales and shifts along one axis, and for each, how far every pair of patches coincides."""
    spans = torch.tensor([(a, b) for a in SCALES for b in SHIFTS if abs(b) <= abs(1 - a) + OVERHANG])
    landings = spans[:, :1] * _centres(GRID) + spans[:, 1:]
    return spans, (1 - (landings[..., None] - _centres(GRID)).abs() * GRID / 2).clamp(min=0).flatten(1)


def plain_placements(picture: Details, reference: Details) -> Tensor:
    """As training shapes a picture: squashed, or cut about its middle. Either may be mirrored."""
    ratio = picture.aspect / reference.aspect
    scales = torch.tensor([(1, 1), (ratio, 1), (1, 1 / ratio)] if abs(ratio - 1) > 0.02 else [(1.0, 1.0)])
    placements = torch.stack([scales, torch.zeros_like(scales)], -1)
    return torch.cat([placements, _mirrored(placements)])


def voted_placements(picture: Details, reference: Details) -> Tensor:
    """The placement that joins the most patches to their best likeness, and the best mirrored one."""
    ours, theirs = (functional.normalize(each.patches.float()) for each in (picture, reference))
    likeness = ours @ theirs.T / TEMPERATURE
    votes = ((likeness.log_softmax(0) + likeness.log_softmax(1)) / 2).clamp(min=LEAST_LOG_VOTE).exp().view([GRID] * 4)
    spans, overlaps = _spans()
    by_column = (overlaps @ votes.transpose(1, 2).reshape(GRID**2, -1)).view(-1, GRID, GRID)

    def winner(by_column: Tensor) -> Tensor:
        down, across = divmod(int((by_column.flatten(1) @ overlaps.T).numpy().argmax()), len(spans))
        return spans[[across, down]]

    return torch.stack([winner(by_column), _mirrored(winner(by_column.flip(1)))])


def placed(greys: Tensor, placements: Tensor) -> tuple[Tensor, Tensor]:
    """Each reference as it lies over the picture, and where it covers the picture."""
    across, down = (placements[..., :1] * _centres(greys.shape[-1]) + placements[..., 1:]).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[..., None]), -1)
    moved = functional.grid_sample(greys[:, None], grid, padding_mode="border", align_corners=False)[:, 0]
    return moved, (across.abs() <= 1)[:, None] & (down.abs() <= 1)[..., None]


def refined(ours: Tensor, theirs: Tensor, placements: Tensor, steps: int) -> Tensor:
    """Lucas and Kanade's method, on detail. Only parts that already agree pull, so new content does not."""
    side = ours.shape[-1]
    for _ in range(steps):
        moved, covered = placed(theirs, placements)
        agreement = blurred(ours * moved, side / 16) / (blurred(ours**2 + moved**2, side / 16) / 2 + LEAST_STRENGTH)
        down, across = torch.gradient((ours + moved) / 2, spacing=2 / side, dim=(1, 2))
        slopes = torch.stack([across * _centres(side), across, down * _centres(side)[:, None], down], 1).flatten(2)
        weighted = slopes * (agreement.clamp(min=0) ** 2 * covered).flatten(1)[:, None]
        curvature = weighted @ slopes.mT + DAMPING * torch.eye(4)
        step = torch.linalg.solve(curvature, weighted @ (ours - moved).flatten(1)[..., None])
        placements = placements + placements[..., :1] * step.view(-1, 2, 2)
    return placements
