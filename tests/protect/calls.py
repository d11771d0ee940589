"""Ways to call a pipeline and read its output."""

import diffusers
import numpy as np
import torch

from lib_prss.bench.testbed import LORAS
from lib_prss.bench.testbed.similarity import is_copy

STEPS = 8
# No first step reaches this, so only the picture's own check is left.
BLIND = {"threshold": 1e6}
COPYING_LORA = LORAS / "album-late.safetensors"


def quiet(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def seeded(*seeds):
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def draw(pipeline, prompt=None, seeds=(0,), **arguments):
    return pipeline(prompt, **{"num_inference_steps": STEPS, "generator": seeded(*seeds), **arguments})


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).max()


def verdicts(output):
    return [report.verdict for report in output.reports]


def copies(output):
    return [is_copy(image) for image in output.images]


def img2img(pipeline):
    return quiet(diffusers.AutoPipelineForImage2Image.from_pipe(pipeline))
