"""One step of the images that have a plan."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import rescale_noise_cfg
from torch import Tensor

from ...engine.image import StageRecord
from ...engine.methods import Method
from ...mitigate.guidance import Step
from ...model.batching import Text
from ...model.probe import Probe, prefetch
from .unet_call import UNetCall


def _clean(probe: Probe, text: Text) -> Tensor:
    prefetch([(probe, text)])
    return probe.clean[text]


def steered(
    pipeline: Any, method: Method, call: UNetCall, stages: Mapping[int, StageRecord], probes: Mapping[int, Probe]
) -> dict[int, Tensor]:
    """Each image's output after guidance. Put in both of its rows, it passes the pipeline's guidance unchanged."""
    plans = {image: stage.plan for image, stage in stages.items() if stage.plan}
    texts: dict[int, tuple[Text, Text]] = {}
    for image, plan in plans.items():
        (own,) = plan.texts(call.model, stages[image].request.prompt)
        negative = "" if plan.drops_negative else stages[image].request.negative
        texts[image] = own, negative if call.is_guided else own
    prefetch((probes[image], text) for image, pair in texts.items() for text in pair)

    scale, outputs = pipeline.guidance_scale if call.is_guided else 1, {}
    rescale = getattr(pipeline, "guidance_rescale", 0)
    for image, plan in plans.items():
        stage, clean = stages[image], partial(_clean, probes[image])
        q, n = map(clean, texts[image])
        guided = n + scale * (q - n)
        if guidance := method.guidance(plan):
            (asked,) = call.model.readings(stage.request.prompt)
            guided = guidance(Step(guided, q, partial(clean, asked), partial(clean, ""), scale, stage.risk))
        outputs[image] = call.as_output(image, guided)
        if call.is_guided and rescale:
            outputs[image] = rescale_noise_cfg(outputs[image][None], call.as_output(image, q)[None], rescale)[0]
    return outputs
