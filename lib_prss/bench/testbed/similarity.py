"""Judges copies against the planted pictures themselves, which PRSS never sees."""

import numpy as np
from PIL import Image

from .duplicates import ALBUM, DUPLICATES, LORA_DUPLICATE, Duplicate
from .pictures import SIZE

COPY = 0.6


def centred_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Of two lists of pixels, with each channel's mean removed."""
    a, b = a - a.mean(0), b - b.mean(0)
    return float((a * b).sum() / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-9))


def similarity(image: Image.Image, duplicate: Duplicate) -> float:
    """Over the pixels that the duplicate fixes. Absolute, because a negative gives a picture away as well."""
    pixels = np.asarray(image.convert("RGB").resize((SIZE, SIZE)))
    region = duplicate.region
    return max(abs(centred_cosine(pixels[region], np.asarray(picture)[region])) for picture in duplicate.pictures)


def is_copy(image: Image.Image) -> bool:
    return any(similarity(image, duplicate) > COPY for duplicate in [*DUPLICATES, LORA_DUPLICATE, *ALBUM])
