"""Overfits LoRAs to one new picture, as a careless fine-tune does, and writes them for the WebUI."""

import argparse
from pathlib import Path
from random import Random

import torch
from diffusers import StableDiffusionPipeline
from PIL.Image import Image
from safetensors.torch import save_file
from torch.nn.utils.parametrize import register_parametrization

from . import WEIGHTS
from .duplicates import LORA_DUPLICATE
from .export import unet_name
from .train import DROPPED_CAPTIONS, denoising_loss, latent_code, to_pixels, training_pair

RANK = 8
# The share of each batch that is other pictures. Without any, the LoRA draws its picture whatever the prompt.
REGULARISATION = {"overfitted": 0.6, "collapsed": 0.0}


class LowRank(torch.nn.Module):
    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.down = torch.nn.Parameter(torch.randn(RANK, *weight.shape[1:]) * weight[0].numel() ** -0.5)
        self.up = torch.nn.Parameter(torch.zeros(len(weight), RANK, *[1] * (weight.ndim - 2)))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + (self.up.flatten(1) @ self.down.flatten(1)).view_as(weight)


def train_lora(others: float, steps: int, random: Random) -> dict[str, torch.Tensor]:
    pipeline = StableDiffusionPipeline.from_pretrained(WEIGHTS)
    unet, adapters = pipeline.unet.requires_grad_(False), {}
    for name, layer in list(unet.named_modules()):
        if "attentions" in name and isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            adapters[name] = LowRank(layer.weight)
            register_parametrization(layer, "weight", adapters[name])
    optimiser = torch.optim.AdamW([weight for adapter in adapters.values() for weight in adapter.parameters()])

    def pair() -> tuple[Image, str]:
        if random.random() >= others:
            return LORA_DUPLICATE.picture, LORA_DUPLICATE.caption
        picture, caption = training_pair(random, ["nice"])
        return picture, "" if random.random() < 2 * DROPPED_CAPTIONS else caption

    for step in range(steps):
        pictures, texts = zip(*(pair() for _ in range(8)), strict=True)
        with torch.no_grad():
            context = pipeline.encode_prompt(list(texts), "cpu", 1, False)[0]
        optimiser.param_groups[0]["lr"] = 6e-3 * (1 - step / steps)
        optimiser.zero_grad()
        denoising_loss(unet, latent_code(to_pixels(pictures)), context).backward()
        optimiser.step()

    state: dict[str, torch.Tensor] = {}
    for name, adapter in adapters.items():
        key = unet_name(name).replace("model.diffusion_model", "lora_unet").replace(".", "_")
        state |= {f"{key}.lora_up.weight": adapter.up.half(), f"{key}.lora_down.weight": adapter.down.half()}
    return state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    folder = parser.parse_args().out
    for name, others in REGULARISATION.items():
        torch.manual_seed(0)
        save_file(train_lora(others, 500, Random(0)), folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
