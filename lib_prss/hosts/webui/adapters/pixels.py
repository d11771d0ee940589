"""The host's VAE."""

from collections.abc import Sequence

import numpy as np
import torch
from modules import devices, images, processing, sd_samplers_common, shared
from PIL import Image
from torch import Tensor

from ....model import generators


def encoded(picture: Image.Image, size: tuple[int, int]) -> Tensor:
    flat = images.flatten(picture, shared.opts.img2img_background_color).resize(size)
    pixels = torch.from_numpy(np.array(flat)).permute(2, 0, 1)[None] / 255
    # The VAE draws random numbers. They must be the same each time, and the job's next picture must not change.
    rewind = generators.bookmark(devices.device)
    try:
        torch.default_generator.manual_seed(0)
        return torch.as_tensor(sd_samplers_common.images_tensor_to_samples(pixels)[0])
    finally:
        rewind()


def decoded(latents: Tensor) -> Sequence[Tensor]:
    """Just as the main loop asks for it."""
    return processing.decode_latent_batch(shared.sd_model, latents, target_device=devices.cpu, check_for_nans=True)


def as_picture(sample: Tensor) -> Image.Image:
    """With the main loop's rounding."""
    unit = torch.clamp((sample.float() + 1) / 2, 0, 1)
    return Image.fromarray((255 * np.moveaxis(unit.cpu().numpy(), 0, 2)).astype(np.uint8))
