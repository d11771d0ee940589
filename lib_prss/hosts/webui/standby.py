"""The loaded checkpoint for work that makes no image: checking a prompt, auditing, calibrating."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from modules import call_queue, devices, extra_networks, processing, shared

from .adapters import adapter
from .adapters.model import WebUIModel, loaded_loras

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
    model_class = adapter().model
    p = processing.StableDiffusionProcessingTxt2Img(
        prompt=prompt, width=width, height=height, tiling=shared.opts.tiling
    )
    p.all_prompts, networks = [prompt], extra_networks.parse_prompt(prompt)[1]
    with closing(p), model_class.standing_by(p), devices.autocast():
        extra_networks.activate(p, networks)
        try:
            yield model_class(p, (width, height), (STEPS, None))
        finally:
            extra_networks.deactivate(p, networks)


def missing_loras(prompt: str) -> list[str]:
    """Those that the prompt names and the standby model is without."""
    loaded = {net.mentioned_name for net in loaded_loras()}
    tags = extra_networks.parse_prompt(prompt)[1]
    named = [tag.positional[0] for kind in ("lora", "lyco") for tag in tags.get(kind, []) if tag.positional]
    return [name for name in named if name not in loaded]
