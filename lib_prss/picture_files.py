"""Finds a folder's pictures, and reads one as a viewer shows it."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import Refused
from .walking import walk

# Pillow may lack a reader for the last three. They are listed so that such a file is reported, not passed over.
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".jxl")
MOST_MEGAPIXELS = 80


def picture_entries(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each picture's relative POSIX path and directory entry."""
    for prefix, files in walk(folder):
        if isinstance(files, FileNotFoundError | NotADirectoryError):
            raise Refused("the folder of pictures does not exist") from files
        if isinstance(files, OSError):
            raise Refused(f"the folder of pictures, or one inside it, cannot be read ({files.strerror})") from files
        yield from ((prefix + entry.name, entry) for entry in files if entry.name.lower().endswith(SUFFIXES))


def as_shown(picture: Image.Image) -> Image.Image:
    """In 8-bit RGB, with white behind whatever is transparent."""
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        picture = Image.fromarray((np.asarray(picture).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    elif picture.mode == "F":
        picture = Image.fromarray((np.nan_to_num(np.asarray(picture)).clip(0, 1) * 255).astype(np.uint8))
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def open_picture(source: Path | bytes, name: str, longest: int | None = None) -> Image.Image:
    """The first frame, upright. With `longest`, it is shrunk until no side is longer. Messages call it `name`."""
    too_large = Refused(f"{name} is too large: the limit is {MOST_MEGAPIXELS} megapixels")
    # Whatever the suffix, Pillow would try every reader, and some start other programs.
    formats = sorted({kind for suffix, kind in Image.registered_extensions().items() if suffix in SUFFIXES})
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats) as stored:
            if stored.width * stored.height > MOST_MEGAPIXELS * 10**6:
                raise too_large
            if longest:
                stored.draft(None, (longest, longest))
            picture = as_shown(ImageOps.exif_transpose(stored))
    except Refused:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise Refused(f"{name} is not a picture, or is of a kind that cannot be read") from error
    except Exception as error:  # Pillow's readers share no base class
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise Refused(f"{name} cannot be read: {cause}") from error
    if longest:
        picture.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return picture
