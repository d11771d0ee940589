"""A picture that reaches the user although the sampler never sees it."""

from typing import Any


def skipped_size(p: Any) -> tuple[int, int] | None:
    """With Skip img2img, ADetailer has a tiny picture drawn and goes on with the source. This is the user's size."""
    asked = getattr(p, "_ad_orig", None)
    return (asked.width, asked.height) if asked else None
