"""What a protected pipeline returns: the pipeline's own output, with a report for each image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from diffusers.pipelines.stable_diffusion.pipeline_output import StableDiffusionPipelineOutput
from diffusers.pipelines.stable_diffusion_xl.pipeline_output import StableDiffusionXLPipelineOutput
from PIL import Image

from ...report import Report


@dataclass
class Output(StableDiffusionPipelineOutput):
    reports: list[Report] = field(default_factory=list)


@dataclass
class XLOutput(StableDiffusionXLPipelineOutput):
    reports: list[Report] = field(default_factory=list)


class OutputTuple(tuple[Any, ...]):
    """For `return_dict=False`. It unpacks as the pipeline's own does."""

    reports: list[Report]


def with_reports(output: Any, reports: Sequence[Report]) -> Any:
    """A withheld image keeps its place and is black, as one that the safety checker stops is."""
    images = output[0]
    for row in (row for row, report in enumerate(reports) if report.verdict == "withheld"):
        images[row] = Image.new(images[row].mode, images[row].size) if isinstance(images, list) else 0
    if isinstance(output, tuple):
        unpackable = OutputTuple(output)
        unpackable.reports = list(reports)
        return unpackable
    if isinstance(output, StableDiffusionXLPipelineOutput):
        return XLOutput(images=images, reports=list(reports))
    return Output(images=images, nsfw_content_detected=output.nsfw_content_detected, reports=list(reports))
