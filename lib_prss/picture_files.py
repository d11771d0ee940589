"""Finds a folder's pictures, and reads one as a viewer shows it."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import Refused
from .walking import walk

# Pillow may lack a reader for the last three.
PLAIN_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".jxl"),
)
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".3fr", ".iiq")
# The rest get no reader. They are listed so that such a file is reported, not passed over.
SUFFIXES = (
    *PLAIN_SUFFIXES,
    *RAW_SUFFIXES,
    *(".heif", ".hif", ".jp2", ".j2k", ".jxr", ".qoi", ".pcx", ".dds", ".exr", ".hdr"),
    *(".psd", ".psb", ".xcf", ".kra", ".ora", ".clip", ".procreate", ".afphoto", ".svg", ".eps", ".ai"),
)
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


@contextmanager
def stored_picture(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    """Not yet decoded. Whatever goes wrong in the block is refused as a fault of the file."""
    too_large = Refused(f"{name} is too large: the limit is {MOST_MEGAPIXELS} megapixels")
    # Whatever the suffix, Pillow would try every reader, and some start other programs.
    formats = {kind for suffix, kind in Image.registered_extensions().items() if suffix in PLAIN_SUFFIXES}
    if isinstance(source, Path) and source.suffix.lower() in RAW_SUFFIXES:
        formats.discard("TIFF")  # it would give the thumbnail, or the sensor's mosaic
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=sorted(formats)) as stored:
            if stored.width * stored.height > MOST_MEGAPIXELS * 10**6:
                raise too_large
            yield stored
    except Refused:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise Refused(f"{name} is not a picture, or is of a kind that cannot be read") from error
    except Exception as error:  # Pillow's readers share no base class
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise Refused(f"{name} cannot be read: {cause}") from error


def open_picture(source: Path | bytes, name: str, longest: int | None = None) -> Image.Image:
    """The first frame, upright. With `longest`, it is shrunk until no side is longer. Messages call it `name`."""
    with stored_picture(source, name) as stored:
        if longest:
            stored.draft(None, (longest, longest))
        picture = as_shown(ImageOps.exif_transpose(stored))
    if longest:
        picture.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return picture
