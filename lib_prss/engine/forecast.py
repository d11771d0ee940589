"""Foretells what a job would do with a prompt, from sketches that nobody is shown."""

from collections.abc import Sequence

from ..mitigate.plan import Plan, Request
from ..model.probe import Probe
from ..options import check_length
from ..report import Report
from ..verify.calibration import sketch
from .guard import Guard
from .image import ImageRecord
from .loop import Drawing, draw_checked, open_stage
from .reporting import report

STAGE = "base"


class SketchCanvas:
    stage_names: tuple[str, ...] = (STAGE,)

    def __init__(self, guard: Guard, probe: Probe, image: ImageRecord) -> None:
        self.guard, self.probe, self.image = guard, probe, image

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        probe, prompt = self.probe, self.image.prompt
        noises = self.image.noise([STAGE], probe.latent / probe.sigma)[None]
        if not wanted:
            return Drawing(noises, None)
        text = (self.image.stages[STAGE].plan or Plan(prompt)).texts(probe.model, prompt)[0]
        with probe.model.networks_at(lora_share):
            return Drawing(sketch(probe.predictor, [text], noises, self.guard.check_cancelled), STAGE)


def forecast(guard: Guard, probe: Probe, prompt: str) -> Report:
    """Here "protected" means that an alternative is ready."""
    check_length(prompt)
    image = ImageRecord(prompt)
    open_stage(guard, STAGE, [image], [Request(prompt)], [probe])
    draw_checked(guard, SketchCanvas(guard, probe, image), [image])
    return report(guard, image)
