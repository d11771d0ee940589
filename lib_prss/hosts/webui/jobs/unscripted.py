"""Under --prss-force, guards the jobs that run no scripts, such as the Train tab's previews."""

from collections.abc import Callable
from functools import partial
from typing import Any

from modules import processing, sd_samplers
from PIL import Image

from ....errors import Withheld
from .. import arguments, infotext, services
from ..patching import swapped, until_unloaded
from . import interception

# The last thing that every host does with a job before its main loop, however `process_images` was imported.
LAST_CALL = "fix_p_invalid_sampler_and_scheduler"


def announce(p: Any) -> None:
    """Tells that PRSS's Script has seen this job."""
    p.prss_announced = True


def _intercept(last_call: Callable[[Any], None], p: Any) -> None:
    last_call(p)
    if not vars(p).pop("prss_announced", False):
        interception.intercept(p, partial(arguments.read_options, []), services.make_guard)


def _blank_if_withheld(process_images: Callable[[Any], Any], p: Any) -> Any:
    """Training would end at a preview that raised, or that had no picture."""
    try:
        return process_images(p)
    except Withheld as error:
        if p.scripts is not None or interception.current_job():
            raise
        note = f"{infotext.VERDICT}: withheld\n{error}"
        return processing.Processed(p, [Image.new("RGB", (p.width, p.height))], info=note)


def start_guarding() -> None:
    for owner, name, wrap in ((sd_samplers, LAST_CALL, _intercept), (processing, "process_images", _blank_if_withheld)):
        until_unloaded.enter_context(swapped(owner, name, partial(wrap, getattr(owner, name))))
