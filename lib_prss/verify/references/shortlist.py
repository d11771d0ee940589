"""Picks the few references that are worth a close comparison."""

import torch
from torch import Tensor
from torch.nn import functional

from .description import LAYOUT_SIDE

BY_LAYOUT, BY_LOOK = 5, 6
FRAME = LAYOUT_SIDE // 5


class Summaries:
    """A row for each picture, as unit vectors."""

    def __init__(self, rows: Tensor) -> None:
        layouts, looks = rows.tensor_split([2 * LAYOUT_SIDE**2], dim=1)
        self.layouts = functional.normalize(layouts.reshape(len(rows), 2, LAYOUT_SIDE**2).float(), dim=2)
        self.looks = functional.normalize(looks.float())

    def shortlist(self, summary: Tensor) -> list[int]:
        """The layout outlasts new content in a frame, and the look outlasts a crop."""
        own = Summaries(summary[None])
        views = own.layouts.view(2, LAYOUT_SIDE, LAYOUT_SIDE)
        frame = views[:1].clone()
        frame[:, FRAME:-FRAME, FRAME:-FRAME] = 0
        views = functional.normalize(torch.cat([views, views.flip(-1), frame]).flatten(1))
        rankings = (((self.layouts @ views.T).amax((1, 2)), BY_LAYOUT), (self.looks @ own.looks[0], BY_LOOK))
        best = (scores.topk(min(count, len(scores))).indices.tolist() for scores, count in rankings)
        return sorted({row for rows in best for row in rows})
