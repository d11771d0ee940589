"""The ways in which a model may have been shown a picture. It knows one again only at that size and crop."""

import math

from PIL import Image, ImageOps

Size = tuple[int, int]
BUCKET_STEP = 64
# About SDXL's own size. Anything larger was made in several passes.
LARGEST_AREA = 1216 * 1024
# Further above its own size, a model finds any smooth picture easy to restore.
MOST_ENLARGED = 1.5


def _bucket(picture: Size, area: int) -> Size:
    """Trainers scale a picture to the size of the nearest shape within the training area, and crop the rest."""
    sides = range(BUCKET_STEP, 2 * math.isqrt(area) + 1, BUCKET_STEP)
    sizes = [(side, other) for side in sides if (other := area // side // BUCKET_STEP * BUCKET_STEP)]
    sizes += [size[::-1] for size in sizes]
    aspect = picture[0] / picture[1]
    return min(sizes, key=lambda size: (abs(size[0] / size[1] - aspect), -math.prod(size)))


def _unenlarged_bucket(picture: Size, area: int) -> Size:
    """Told not to enlarge pictures, kohya rounds one side down, and the other after it."""
    aspect, shrink = picture[0] / picture[1], min(1.0, math.sqrt(area / math.prod(picture)))

    def floored(side: float) -> int:
        return max(BUCKET_STEP, round(side) // BUCKET_STEP * BUCKET_STEP)

    width, height = (floored(side * shrink) for side in picture)
    sizes = [(width, floored(width / aspect)), (floored(height * aspect), height)] if shrink < 1 else [(width, height)]
    return min(sizes, key=lambda size: abs(size[0] / size[1] - aspect))


def _within_limits(size: Size) -> Size:
    shrink = min(1.0, math.sqrt(LARGEST_AREA / math.prod(size)))
    width, height = (min(2048, max(64, int(side * shrink) // 8 * 8)) for side in size)
    return width, height


def sizes_for(picture: Size, given: Size | None, native_side: int) -> list[Size]:
    """`given` is the size that it was trained or drawn at, where that is known."""
    if given is None and math.prod(picture) <= native_side**2:
        return [_within_limits(picture)]
    size = _within_limits(given or (native_side, native_side))
    is_enlarged = math.prod(picture) > min(LARGEST_AREA, (MOST_ENLARGED * native_side) ** 2)
    sizes = [size] if given or is_enlarged else [_within_limits(picture), size]
    if not math.isclose(picture[0] / picture[1], size[0] / size[1], rel_tol=0.02) or picture[0] < size[0] - 8:
        sizes += [_within_limits(bucket(picture, math.prod(size))) for bucket in (_bucket, _unenlarged_bucket)]
    # The page's sliders start at 512, also for SDXL.
    if math.prod(size) < native_side**2 / 2 and math.prod(picture) >= native_side**2:
        sizes += sizes_for(picture, (native_side, native_side), native_side)
    return list(dict.fromkeys(sizes))


def framed(picture: Image.Image, size: Size) -> Image.Image:
    return picture if picture.size == size else ImageOps.fit(picture, size, Image.Resampling.LANCZOS)
