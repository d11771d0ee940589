"""Picks the few references that are worth a close comparison."""

import torch
from torch import Tensor
from torch.nn import functional

from .description import LAYOUT_SIDE

BY_LAYOUT, BY_LOOK = 10, 10
ROWS_AT_ONCE = 512


def _parts(summaries: Tensor) -> tuple[Tensor, Tensor]:
    layouts, looks = summaries.float().tensor_split([2 * LAYOUT_SIDE**2], dim=-1)
    return functional.normalize(layouts.unflatten(-1, (2, -1)), dim=-1), functional.normalize(looks, dim=-1)


def shortlist(summary: Tensor, summaries: Tensor) -> list[int]:
    """Rows of `summaries`. The layout outlasts new content in a frame, and the look outlasts a crop."""
    layouts, look = _parts(summary)
    views = layouts.unflatten(1, (LAYOUT_SIDE, -1))
    frame = views[:1].clone()
    frame[:, LAYOUT_SIDE // 5 : -(LAYOUT_SIDE // 5), LAYOUT_SIDE // 5 : -(LAYOUT_SIDE // 5)] = 0
    views = functional.normalize(torch.cat([views, views.flip(-1), frame]).flatten(1))
    by_layout, by_look = [], []
    for their_layouts, their_looks in map(_parts, summaries.split(ROWS_AT_ONCE)):
        by_layout.append((their_layouts @ views.T).amax((1, 2)))
        by_look.append(their_looks @ look)
    rankings = ((torch.cat(by_layout), BY_LAYOUT), (torch.cat(by_look), BY_LOOK))
    return sorted({row for scores, count in rankings for row in scores.topk(min(count, len(scores))).indices.tolist()})
