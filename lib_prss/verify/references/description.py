"""What is kept of a picture."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load, save
from torch import Tensor
from torch.nn import functional

from .detail import detail
from .dinov2 import GRID, Dinov2

# Raise it when a description changes, so that indexes are made anew.
FORMAT = 2
SIDE, LAYOUT_SIDE, PATCH_WIDTH = 128, 24, 96
ENOUGH = 512  # pixels a side


def _grey(picture: Image.Image, side: int) -> Tensor:
    # In floats, since a plain backdrop's detail is finer than one grey level.
    return torch.from_numpy(np.array(picture.convert("F").resize((side, side), Image.Resampling.BILINEAR)))


def _in_bytes(vectors: Tensor) -> Tensor:
    """Only their directions are kept."""
    return (functional.normalize(vectors, p=torch.inf, dim=-1) * 127).round().to(torch.int8)


@dataclass(frozen=True)
class Details:
    """What a close comparison needs. Any shape is squashed to a square."""

    patches: Tensor
    grey: Tensor
    aspect: float

    def to_bytes(self) -> bytes:
        grey = ((self.grey - 128) * 128).round().to(torch.int16)
        return save({"patches": self.patches, "grey": grey, "aspect": torch.tensor([self.aspect])})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Details":
        stored = load(content)
        return cls(stored["patches"], stored["grey"].float() / 128 + 128, float(stored["aspect"]))


def describe(picture: Image.Image, network: Dinov2) -> tuple[Tensor, Details]:
    """A summary, which is two layouts (of the whole, and of its middle square) and then the look; and the details."""
    side = GRID * network.patch
    picture = picture.reduce(max(1, min(picture.size) // ENOUGH))  # an upscaled picture would take long
    patches = network.patches(torch.from_numpy(np.array(picture.resize((side, side)))).float() / 255)
    look = patches.mean(0)
    narrowed = functional.adaptive_avg_pool1d(patches - look, PATCH_WIDTH)
    views = torch.stack([_grey(view, LAYOUT_SIDE) for view in (picture, ImageOps.fit(picture, (SIDE, SIDE)))])
    summary = torch.cat([*_in_bytes(detail(views).flatten(1)), _in_bytes(look)])
    return summary, Details(_in_bytes(narrowed), _grey(picture, SIDE), picture.width / picture.height)
