"""An image-quality measure that needs no reference and no model."""

import numpy as np
from PIL import Image, ImageFilter

SIDE = 128


def quality(image: Image.Image) -> float:
    """The share of pixels that are neither burnt (vivid and clipped) nor rough (far from their neighbours' median)."""
    image = image.convert("RGB").resize((SIDE, SIDE))
    pixels, calm = np.asarray(image, int), np.asarray(image.filter(ImageFilter.MedianFilter(13)), int)
    high, low = pixels.max(-1), pixels.min(-1)
    burnt = ((high == 255) | (low == 0)) & (high - low > 64)
    rough = np.abs(pixels - calm).max(-1) > 16
    return float(1 - (burnt | rough).mean())
