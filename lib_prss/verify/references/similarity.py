"""Decides how far a picture copies a reference, from the detail that they share once aligned."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .alignment import placed, plain_placements, refined, voted_placements
from .description import SIDE, Details
from .detail import detail, shrunk

THRESHOLD = 0.55
# Each round of the search: the side it works at, its steps of refinement, and how many placements go on.
ROUNDS = ((32, 3, 8), (64, 2, 3), (SIDE, 1, 2))
# A model copies a picture where it lay. Elsewhere, a search finds more chance likeness, so that counts for less.
NEAR, FAR, FAR_WEIGHT = 0.04, 0.12, 0.85


@dataclass(frozen=True)
class Measure:
    """The correlation of two pictures' detail, in the cells where it is highest."""

    band: tuple[float, float, float]  # as `detail` takes it
    cell: float  # as a share of the side
    share: float  # of the cells
    least_strength: float  # a cell with less detail counts in proportion
    power: float  # puts the measures on one scale

    def __call__(self, grey: Tensor, moved: Tensor, covered: Tensor) -> Tensor:
        ours, theirs = detail(grey, *self.band) * covered, detail(moved, *self.band) * covered
        shared, strength = (self._by_cell(each) for each in (ours * theirs, (ours**2 + theirs**2) / 2))
        cells = shared / strength.clamp(min=self.least_strength)
        return cells.topk(round(cells.shape[1] * self.share)).values.mean(1).clamp(0, 1) ** self.power

    def _by_cell(self, values: Tensor) -> Tensor:
        cell = round(values.shape[-1] * self.cell)
        return functional.avg_pool2d(values, cell, cell // 2).flatten(1)


# A redrawn picture, or a template with new content.
REDRAWN = Measure(band=(0.7, 3.0, 6.0), cell=1 / 8, share=0.5, least_strength=0.6, power=1)
# A part that is kept almost exactly, however plain.
KEPT = Measure(band=(0.5, 1.2, 0.01), cell=1 / 16, share=0.2, least_strength=0.2, power=3)
# A small thing on a blank ground, which fills too few cells for the others.
WHOLE = Measure(band=(0.7, 3.0, 3.0), cell=1, share=1, least_strength=0.006, power=1.5)


def _searched(picture: Details, references: Sequence[Details], greys: Tensor) -> tuple[Tensor, Tensor]:
    """The best few placements over all references, coarse to fine, and whose they are."""
    tried = [torch.cat([plain_placements(picture, each), voted_placements(picture, each)]) for each in references]
    owners, placements = torch.tensor([owner for owner, own in enumerate(tried) for _ in own]), torch.cat(tried)
    for side, steps, survivors in ROUNDS:
        ours, theirs = shrunk(picture.grey[None], side), shrunk(greys[owners], side)
        placements = refined(detail(ours), detail(theirs), placements, steps)
        aligned = placed(theirs, placements)
        best = (REDRAWN(ours, *aligned) + WHOLE(ours, *aligned)).argsort(descending=True)[:survivors]
        owners, placements = owners[best], placements[best]
    return owners, placements


def _weight(placement: Tensor, plain: Tensor) -> float:
    distance = float((plain - placement).abs().sum(2).amax(1).min()) / 2
    return 1 - (1 - FAR_WEIGHT) * min(1, max(0, (distance - NEAR) / (FAR - NEAR)))


def most_similar(picture: Details, references: Sequence[Details]) -> tuple[int, float]:
    """The nearest reference's position, and its similarity, from 0 to 1."""
    grey, greys = picture.grey[None], torch.stack([reference.grey for reference in references])
    owners, placements = _searched(picture, references, greys)
    # New content hides a plain frame from the coarse rounds, so the best reference as it lies is judged too.
    unmoved = KEPT(grey, greys, torch.tensor(True)).argmax()[None]
    owners, placements = torch.cat([owners, unmoved]), torch.cat([placements, torch.tensor([[[1.0, 0.0], [1.0, 0.0]]])])

    aligned = placed(greys[owners], placements)
    agreements = torch.stack([measure(grey, *aligned) for measure in (REDRAWN, KEPT, WHOLE)]).amax(0).tolist()
    similarities = [
        (owner, agreement * _weight(placement, plain_placements(picture, references[owner])))
        for owner, agreement, placement in zip(owners.tolist(), agreements, placements, strict=True)
    ]
    return max(similarities, key=lambda pair: pair[1])
