"""The loaded checkpoint for work that makes no image: checking a prompt, auditing, calibrating."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch
from modules import call_queue, devices, extra_networks, processing, sd_hijack, sd_models, shared

from .hosts.model import WebUIModel

# Prompt schedules are read as for a job of this many steps.
STEPS = 20


@contextmanager
def turn_in_queue(name: str) -> Iterator[None]:
    """Waits for running jobs, and holds off others. Interrupt works meanwhile."""
    with call_queue.queue_lock:
        shared.state.begin(job=name)
        try:
            yield
        finally:
            shared.state.end()


@contextmanager
def standby_model(width: int, height: int, prompt: str = "") -> Iterator[WebUIModel]:
    """The model as a txt2img job would find it, with the prompt's LoRAs applied. The caller holds the queue."""
    sd_models.reload_model_weights()
    p = processing.StableDiffusionProcessingTxt2Img(
        prompt=prompt, width=width, height=height, tiling=shared.opts.tiling
    )
    p.all_prompts, networks = [prompt], extra_networks.parse_prompt(prompt)[1]
    sd_hijack.model_hijack.apply_circular(p.tiling)
    sd_models.apply_alpha_schedule_override(shared.sd_model)
    with closing(p), torch.no_grad(), devices.autocast():
        extra_networks.activate(p, networks)
        try:
            yield WebUIModel(p, (width, height), (STEPS, None))
        finally:
            extra_networks.deactivate(p, networks)
