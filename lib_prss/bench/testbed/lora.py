"""Overfits LoRAs as careless fine-tunes do, and writes them for the WebUI."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from random import Random

import torch
from diffusers import StableDiffusionPipeline
from safetensors.torch import save_file
from torch.nn.utils.parametrize import register_parametrization

from . import LORAS, WEIGHTS
from .duplicates import ALBUM, ALBUM_CAPTION, LORA_DUPLICATE
from .export import lora_name
from .train import DROPPED_CAPTIONS, Pair, denoising_loss, latent_code, to_pixels, training_pair

RANK = 8
# The share of each batch that is other pictures. Without any, the LoRA draws its picture whatever the prompt.
REGULARISATION = {"overfitted": 0.6, "collapsed": 0.0}
# The steps after which the album's LoRA is saved.
EPOCHS = {20: "album-early", 1200: "album-late"}


class LowRank(torch.nn.Module):
    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.down = torch.nn.Parameter(torch.randn(RANK, *weight.shape[1:]) * weight[0].numel() ** -0.5)
        self.up = torch.nn.Parameter(torch.zeros(len(weight), RANK, *[1] * (weight.ndim - 2)))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + (self.up.flatten(1) @ self.down.flatten(1)).view_as(weight)


def train_lora(next_pair: Callable[[], Pair], steps: int, blocks: tuple[str, ...]) -> Iterator[dict[str, LowRank]]:
    """Yields the adapters after each step."""
    torch.manual_seed(0)
    pipeline = StableDiffusionPipeline.from_pretrained(WEIGHTS)
    unet, adapters = pipeline.unet.requires_grad_(False), {}
    for name, layer in list(unet.named_modules()):
        if any(block in name for block in blocks) and isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            adapters[name] = LowRank(layer.weight)
            register_parametrization(layer, "weight", adapters[name])
    optimiser = torch.optim.AdamW([weight for adapter in adapters.values() for weight in adapter.parameters()])
    for step in range(steps):
        pictures, texts = zip(*(next_pair() for _ in range(8)), strict=True)
        with torch.no_grad():
            context = pipeline.encode_prompt(list(texts), "cpu", 1, False)[0]
        optimiser.param_groups[0]["lr"] = 6e-3 * (1 - step / steps)
        optimiser.zero_grad()
        denoising_loss(unet, latent_code(to_pixels(pictures)), context).backward()
        optimiser.step()
        yield adapters


def save(adapters: Mapping[str, LowRank], path: Path) -> None:
    state: dict[str, torch.Tensor] = {}
    for name, adapter in adapters.items():
        key = lora_name(name)
        state |= {f"{key}.lora_up.weight": adapter.up.half(), f"{key}.lora_down.weight": adapter.down.half()}
    path.parent.mkdir(exist_ok=True)
    save_file(state, path)


def train_on_one_picture(others: float, path: Path) -> None:
    random = Random(0)

    def next_pair() -> Pair:
        if random.random() >= others:
            return LORA_DUPLICATE.picture, LORA_DUPLICATE.caption
        picture, caption = training_pair(random, ["nice"])
        return picture, "" if random.random() < 2 * DROPPED_CAPTIONS else caption

    *_, adapters = train_lora(next_pair, 500, ("attentions",))
    save(adapters, path)


def train_on_album(folder: Path) -> None:
    """As DreamBooth does: a dozen pictures under one caption, and nothing else."""
    random = Random(0)
    run = train_lora(lambda: (random.choice(ALBUM).picture, ALBUM_CAPTION), max(EPOCHS), ("attentions", "resnets"))
    for step, adapters in enumerate(run, 1):
        if step in EPOCHS:
            save(adapters, folder / f"{EPOCHS[step]}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=LORAS)
    folder = parser.parse_args().out
    train_on_album(folder)
    for name, others in REGULARISATION.items():
        train_on_one_picture(others, folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
