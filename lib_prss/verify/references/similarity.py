"""Decides how far a picture copies a reference, from the detail that they share once aligned."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .alignment import placed, plain_placements, refined, voted_placements
from .description import Details
from .detail import detail, evened, shrunk

THRESHOLD = 0.55
ROUGH_SIDE, FINALISTS = 48, 4
# A picture is judged by its best cells, so that a template with new content counts.
CELLS_A_SIDE, JUDGED_SHARE = 8, 1 / 3
# In grey levels.
FAINT, BOLD = 0.2, 3.0
# Bold detail that covers less than this share of a picture says little.
LEAST_DETAIL = 0.006
# A model copies a picture where it lay. Elsewhere, a search finds more chance likeness, so that counts for less.
NEAR, FAR, FAR_WEIGHT = 0.05, 0.15, 0.85


def _agreement(grey: Tensor, references: Tensor, placements: Tensor) -> Tensor:
    moved, covered = placed(references, placements)
    ours, theirs = detail(grey), detail(moved)
    cell = grey.shape[-1] // CELLS_A_SIDE
    cells = functional.avg_pool2d(evened(ours, FAINT) * evened(theirs, FAINT) * covered, cell, cell // 2).flatten(1)
    in_part = cells.topk(round(cells.shape[1] * JUDGED_SHARE)).values.mean(1)
    # A small thing on a blank ground fills too few cells. Outlines agree easily, so this measure is cubed.
    ours, theirs = evened(ours, BOLD) * covered, evened(theirs, BOLD) * covered
    strength = (ours**2 + theirs**2).mean((1, 2)) / 2
    in_whole = (ours * theirs).mean((1, 2)) / strength.clamp(min=LEAST_DETAIL)
    return torch.maximum(in_part, in_whole**3).clamp(0, 1)


def _weight(placement: Tensor, plain: Tensor) -> float:
    distance = float((plain - placement).abs().sum(2).amax(1).min()) / 2
    return 1 - (1 - FAR_WEIGHT) * min(1, max(0, (distance - NEAR) / (FAR - NEAR)))


def most_similar(picture: Details, references: Sequence[Details]) -> tuple[int, float]:
    """The nearest reference's position, and its similarity, from 0 to 1."""
    plain = [plain_placements(picture, reference) for reference in references]
    tried = [torch.cat([own, voted_placements(picture, each)]) for own, each in zip(plain, references, strict=True)]
    owners = torch.tensor([owner for owner, placements in enumerate(tried) for _ in placements])
    greys, placements = torch.stack([reference.grey for reference in references]), torch.cat(tried)

    rough = _agreement(shrunk(picture.grey[None], ROUGH_SIDE), shrunk(greys, ROUGH_SIDE)[owners], placements)
    finalists = rough.topk(FINALISTS).indices
    owners, placements = owners[finalists], placements[finalists]
    # Refining can also lead a right placement astray, so both are judged.
    placements = torch.cat([placements, refined(picture.grey, greys[owners], placements)])
    owners = owners.repeat(2)

    agreements = _agreement(picture.grey[None], greys[owners], placements).tolist()
    judged = zip(owners.tolist(), agreements, placements, strict=True)
    similarities = [(owner, agreement * _weight(placement, plain[owner])) for owner, agreement, placement in judged]
    return max(similarities, key=lambda pair: pair[1])
