"""Upscaling scripts run a job for each tile, and label the picture with one tile's infotext. This mends the label."""

from collections.abc import Callable
from functools import partial
from typing import Any

from modules import infotext_utils
from PIL.Image import Image

from ....report import Report
from .. import infotext
from ..patching import swapped, until_unloaded
from .passes import Pass, with_passes

TITLES = ("sd upscale", "ultimate sd upscale")
NO_VERDICT = f", {infotext.VERDICT}: on"
OF_A_COPY = "The source image is a picture that the model memorized, and upscaling keeps it. Use another source."


def follow(p: Any) -> None:
    """Before the host runs the job's script, which is the last chance to see that script begin and end."""
    for script in p.scripts.selectable_scripts:
        if script.title().lower() in TITLES and getattr(script.run, "func", None) is not _run:
            until_unloaded.enter_context(swapped(script, "run", partial(_run, script.run)))


def tiles_of(p: Any) -> list[Pass] | None:
    """Those drawn so far, if this job draws a tile."""
    return getattr(p, "prss_tiles", None)


def source_of(p: Any) -> Image | None:
    """The whole picture, as it was before the script enlarged it."""
    return getattr(p, "prss_source", None)


def label_saved(params: Any) -> None:
    if (tiles := tiles_of(params.p)) and params.pnginfo.get("parameters"):
        params.pnginfo["parameters"] = _labelled(params.pnginfo["parameters"], params.p.prss_source_report, tiles)


def _run(run: Callable[..., Any], p: Any, *args: Any) -> Any:
    tiles = p.prss_tiles = []
    p.prss_source, p.prss_source_report = next(iter(p.init_images or ()), None), Report("safe", "")
    try:
        result = run(p, *args)
    finally:
        del p.prss_tiles, p.prss_source
    if tiles:
        result.info = _labelled(result.info, p.prss_source_report, tiles)
        result.infotexts = [_labelled(text, p.prss_source_report, tiles) for text in result.infotexts]
    return result


def _labelled(text: str, source: Report, tiles: list[Pass]) -> str:
    before, found, after = text.rpartition(NO_VERDICT)
    entries = infotext.entries(with_passes(source, tiles))
    verdict = "".join(f", {key}: {infotext_utils.quote(value)}" for key, value in entries.items() if value)
    return before + verdict + after if found else text
