"""Extensions that divide the frame among prompts or tiles. A copy can fill one part and leave the whole looking new."""

from collections.abc import Sequence
from typing import Any

from .layout import Layout
from .regional_prompter import RegionalPrompter
from .tiled_diffusion import ForkTiles, TiledDiffusion


def layout_of(p: Any, sampler: Any, shape: Sequence[int]) -> Layout:
    """For a pass that this sampler is about to draw, on latents of this shape."""
    running = {script.title(): script for script in getattr(p.scripts, "alwayson_scripts", ())}
    tiler: Any = getattr(running.get("Tiled Diffusion"), "delegate", None)
    # It leaves a pass of another size, such as the hires pass, as it is.
    if getattr(tiler, "sampler_raw", None) is sampler and (tiler.h, tiler.w) == tuple(shape[-2:]):
        return TiledDiffusion(tiler, shape)
    if getattr(prompter := running.get("Regional Prompter"), "active", False):
        return RegionalPrompter(prompter)
    return ForkTiles.find(shape) or Layout()
