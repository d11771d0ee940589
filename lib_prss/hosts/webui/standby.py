"""The loaded checkpoint for work that makes no image: checking a prompt, auditing, calibrating."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

from modules import call_queue, devices, extra_networks, processing, shared
from safetensors import safe_open

from .adapters import adapter
from .adapters.model import WebUIModel, loaded_loras

# Prompt schedules are read as for a job of this many steps.
STEPS = 20
READS_TEXT = re.compile(r"attn2.to_k.*(down|lora_A)\.weight")
OF_A_FLOW_MODEL = re.compile("double_blocks|single_transformer_blocks|joint_blocks")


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


def _is_for_another_family(file: str, text_width: int) -> bool:
    """The hosts apply what they can of such a LoRA, or none of it, and tell only the console."""
    if not file.endswith(".safetensors"):
        return False
    with safe_open(file, "pt") as lora:
        keys = list(lora.keys())
        widths = {lora.get_slice(key).get_shape()[-1] for key in keys if READS_TEXT.search(key)}
    return bool(widths - {text_width}) or any(map(OF_A_FLOW_MODEL.search, keys))


def missing_loras(model: WebUIModel, prompt: str) -> list[str]:
    """Those that the prompt names and the standby model is without."""
    tags = extra_networks.parse_prompt(prompt)[1]
    if not (named := [tag.positional[0] for kind in ("lora", "lyco") for tag in tags.get(kind, []) if tag.positional]):
        return []
    width = model.encode([""])[0]["crossattn"].shape[-1]
    fitting = (net for net in loaded_loras() if not _is_for_another_family(net.network_on_disk.filename, width))
    loaded = {net.mentioned_name for net in fitting}
    return [name for name in named if name not in loaded]
