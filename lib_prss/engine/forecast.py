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


class SketchCanvas:
    def __init__(self, guard: Guard, probe: Probe, image: ImageRecord) -> None:
        self.guard, self.probe, self.image, self.stage_names = guard, probe, image, tuple(image.stages)

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        probe, (stage,) = self.probe, self.image.stages.values()
        noises = self.image.noise(self.stage_names, probe.latent / probe.sigma)[None]
        if not wanted:
            return Drawing(noises, None)
        text = (stage.plan or Plan(stage.request.prompt)).texts(probe.model, stage.request.prompt)[0]
        with probe.model.networks_at(lora_share):
            return Drawing(sketch(probe.predictor, [text], noises, self.guard.check_cancelled), stage.name)


def forecast(guard: Guard, probe: Probe, prompt: str, hires_prompt: str | None = None) -> Report:
    """Here "protected" means that an alternative is ready. A hires prompt is judged in the prompt's place."""
    check_length(judged := hires_prompt or prompt)
    image = ImageRecord(prompt)
    open_stage(guard, "hires" if hires_prompt else "base", [image], [Request(judged)], [probe])
    draw_checked(guard, SketchCanvas(guard, probe, image), [image])
    return report(guard, image)
