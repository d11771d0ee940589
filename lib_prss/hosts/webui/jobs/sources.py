"""Pictures that reach the user although the sampler never sees them whole."""

from typing import Any

import numpy as np
import torch
from modules import devices, images, sd_samplers_common, shared
from PIL.Image import Image
from torch import Tensor

from ..adapters import generators


def encoded(picture: Image, size: tuple[int, int]) -> Tensor:
    flat = images.flatten(picture, shared.opts.img2img_background_color).resize(size)
    pixels = torch.from_numpy(np.array(flat)).permute(2, 0, 1)[None] / 255
    # The VAE draws random numbers, and the job's next picture must not change.
    rewind = generators.bookmark(devices.device)
    try:
        return torch.as_tensor(sd_samplers_common.images_tensor_to_samples(pixels)[0])
    finally:
        rewind()


def skipped_size(p: Any) -> tuple[int, int] | None:
    """With Skip img2img, ADetailer has a tiny picture drawn and goes on with the source. This is the user's size."""
    asked = getattr(p, "_ad_orig", None)
    return (asked.width, asked.height) if asked else None
