"""Extensions that divide the frame among prompts or tiles. A copy can fill one part and leave the whole looking new."""

from collections.abc import Sequence
from typing import Any

from ....errors import Refused
from .layout import Layout
from .regional_prompter import RegionalPrompter
from .tiled_diffusion import ForkTiles, TiledDiffusion


def layout_of(p: Any, sampler: Any, shape: Sequence[int]) -> Layout:
    """For a pass that this sampler is about to draw, on latents of this shape."""
    running = {script.title(): script for script in getattr(p.scripts, "alwayson_scripts", ())}
    tiler: Any = getattr(running.get("Tiled Diffusion"), "delegate", None)
    # It leaves a pass of another size, such as the hires pass, as it is.
    is_tiled = getattr(tiler, "sampler_raw", None) is sampler and (tiler.h, tiler.w) == tuple(shape[-2:])
    tiles = TiledDiffusion(tiler, shape) if is_tiled else ForkTiles.find(shape)
    if not getattr(prompter := running.get("Regional Prompter"), "active", False):
        return tiles or Layout()
    if tiles:
        raise Refused("PRSS cannot judge Regional Prompter's regions inside tiles. Switch one of the two off.")
    return RegionalPrompter(prompter)
