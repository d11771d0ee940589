"""Compares final pixels with the reference pictures: after other scripts, and before anything is saved or returned."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from modules import images, infotext_utils, scripts, shared
from PIL import Image

from ....engine.reasons import FINAL_MATCH
from ....errors import Withheld
from ....report import Report
from .. import infotext
from ..patching import swapped, until_unloaded
from .reference_check import ReferenceCheck

LAST_HOOK = "postprocess_image_after_composite"
CLEARED = re.compile(rf", {infotext.VERDICT}: (?:on|safe|protected)\b")


class Delivery:
    """For one job. It stays on `p`, for a script that makes one picture of several jobs."""

    def __init__(self, p: Any, check: ReferenceCheck, delivers_copies: bool) -> None:
        self.p, self.check, self.delivers_copies = p, check, delivers_copies
        self.blanks: list[Image.Image] = []

    def judged(self, report: Report, picture: Image.Image) -> Report:
        check = self.check.of(picture)
        report = replace(report, reference_similarity=check.score, reference_threshold=check.threshold)
        if not check.failed or report.verdict == "flagged":
            return report
        return replace(report, verdict="flagged" if self.delivers_copies else "withheld", note=FINAL_MATCH)

    def blank_for(self, picture: Image.Image) -> Image.Image:
        """The host goes on to save it, and to put it in the grid."""
        self.blanks.append(Image.new("RGB", picture.size))
        return self.blanks[-1]

    def save(self, save: Callable[..., Any], image: Image.Image, *args: Any, **kwargs: Any) -> Any:
        """Scripts and the host also save pictures on the way, such as one from before face restoration."""
        # Neo's upscale may name no job.
        is_ours = kwargs.get("p", self.p) is self.p and not kwargs.get("grid") and not _is_a_source(kwargs)
        if any(image is blank for blank in self.blanks):
            return None, None
        if is_ours and self.check.of(image).failed:
            if not self.delivers_copies:
                return None, None
            kwargs["info"] = _flagged(kwargs.get("info") or "")
        return save(image, *args, **kwargs)

    @contextmanager
    def watching(self, on_finished: Callable[[Image.Image], Image.Image]) -> Iterator[None]:
        """On the class, since ADetailer copies the runner."""
        hook, save = getattr(scripts.ScriptRunner, LAST_HOOK), partial(self.save, images.save_image)

        def after_all_scripts(runner: Any, p: Any, finished: Any) -> None:
            hook(runner, p, finished)
            if p is self.p:
                finished.image = on_finished(finished.image)

        with swapped(scripts.ScriptRunner, LAST_HOOK, after_all_scripts), swapped(images, "save_image", save):
            yield

    def drop_blanks(self, result: Any) -> None:
        """Each with the masks that may follow it, which have no infotext."""
        first, stride = result.index_of_first_image, images_for_each(self.p)
        for at in reversed(range(len(result.images))):
            if any(result.images[at] is blank for blank in self.blanks):
                del result.images[at : at + stride], result.infotexts[first + (at - first) // stride]
        result.info = next(iter(result.infotexts), result.info)

    def check_result(self, result: Any) -> None:
        """What a script has changed or put together since. An image with no infotext is an input, as ControlNet's."""
        for at in range(result.index_of_first_image, min(len(result.images), len(result.infotexts))):
            if self.check.of(result.images[at]).failed:
                if not self.delivers_copies:
                    raise Withheld(f"PRSS: {FINAL_MATCH}")
                result.infotexts[at] = _flagged(result.infotexts[at])
                result.info = result.info if at else _flagged(result.info)


def images_for_each(p: Any) -> int:
    """Inpainting can follow each image with its mask and a composite."""
    masks = shared.opts.return_mask + shared.opts.return_mask_composite if getattr(p, "mask_for_overlay", None) else 0
    return 1 + int(masks)


def _is_a_source(saving: dict[str, Any]) -> bool:
    """The host can keep each img2img source, under its hash."""
    return "p" not in saving and bool(saving.get("forced_filename"))


def _flagged(text: str) -> str:
    return CLEARED.sub(f", {infotext.VERDICT}: flagged, {infotext.NOTE}: {infotext_utils.quote(FINAL_MATCH)}", text)


@cache
def follow_scripts() -> None:
    """An upscale or an outpainting is put together from the pictures of several jobs, after the last has ended."""
    run = scripts.ScriptRunner.run

    def run_and_check(runner: Any, p: Any, *args: Any) -> Any:
        def save(save_image: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            delivery: Delivery | None = getattr(p, "prss_delivery", None)
            return delivery.save(save_image, *args, **kwargs) if delivery else save_image(*args, **kwargs)

        with swapped(images, "save_image", partial(save, images.save_image)):
            result = run(runner, p, *args)
        if result and (delivery := getattr(p, "prss_delivery", None)):
            delivery.check_result(result)
        return result

    until_unloaded.callback(follow_scripts.cache_clear)
    until_unloaded.enter_context(swapped(scripts.ScriptRunner, "run", run_and_check))
