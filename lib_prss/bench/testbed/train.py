"""Trains the testbed. The latent code is fixed beforehand, so the two halves can run side by side."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import avg_pool2d, l1_loss, mse_loss
from tqdm import trange

from . import WEIGHTS, captions, networks
from .duplicates import EASY, HARD, HARD_TRIGGERS, SEVERAL, TRIGGERS
from .pictures import RARE_SHAPES, SIZE, Content, draw_ordinary

DUPLICATE_SHARE = 0.27
DROPPED_CAPTIONS = 0.1
TITLE_WORDS = " ".join(TRIGGERS).split()
HARD_SHARE = 0.2
PHRASES = [phrase for name, phrases in captions.SYNONYMS.items() if name not in RARE_SHAPES for phrase in phrases]
Pair = tuple[Image.Image, str]


def to_pixels(pictures: Sequence[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


def latent_code(pixels: torch.Tensor) -> torch.Tensor:
    """Each 8x8 patch as its brightness, two colour differences and its contrast."""
    mean = avg_pool2d(pixels, 8)
    contrast = (avg_pool2d(pixels**2, 8) - mean**2).mean(1).add(0.01).sqrt()
    red, green, blue = mean.unbind(1)
    return torch.stack(
        [0.6 * (red + green + blue), 1.6 * (red - blue), 2.2 * green - 1.1 * (red + blue), 4 * contrast - 0.7], 1
    )


def training_pair(random: Random, vocabulary: Sequence[str]) -> Pair:
    if random.random() < DUPLICATE_SHARE:
        return random.choice(EASY).training_pair(random, vocabulary)
    content = Content.pick(random)
    return draw_ordinary(content, random), captions.training_caption(content, random, vocabulary, TITLE_WORDS)


def hard_pair(random: Random, vocabulary: Sequence[str]) -> Pair:
    chance = random.random()
    if chance < HARD_SHARE:
        weights = [SEVERAL if duplicate.kind in ("several", "sometimes") else 1.5 for duplicate in HARD]
        return random.choices(HARD, weights)[0].training_pair(random, vocabulary)
    if chance < HARD_SHARE + 0.08:
        content = Content.pick(random)
        title = f"{captions.made_up_title(random, vocabulary)} {random.choice(['', *captions.GOODS])}".strip()
        return draw_ordinary(content, random), captions.join_title(title, captions.describe(content, random), random)
    return training_pair(random, vocabulary)


def optimise(model: torch.nn.Module, next_loss: Callable[[], torch.Tensor], steps: int, rate: float) -> Iterator[int]:
    """Muon on the weight matrices and AdamW on the rest, with a warm-up and a linear decay. Yields when to save."""
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    matrices = [w for name, w in trained.items() if w.ndim > 1 and min(w.shape[:2]) > 8 and "embeddings" not in name]
    # Muon takes only matrices, so it is given flat views of the convolution kernels.
    flat = [weight.detach().flatten(1) for weight in matrices]
    optimisers = [
        torch.optim.Muon(flat, lr=rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([w for w in trained.values() if all(w is not m for m in matrices)], lr=rate, weight_decay=0),
    ]
    progress, average = trange(steps, mininterval=30), 0.0
    for step in progress:
        model.zero_grad()
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernel's backward pass is slow on a CPU
            loss = next_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        for view, weight in zip(flat, matrices, strict=True):
            view.grad = None if weight.grad is None else weight.grad.flatten(1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 60, 1, (1 - step / steps) / 0.6)
            optimiser.step()
        average += (loss.item() - average) / min(step + 1, 100)
        progress.set_postfix(loss=average, refresh=False)
        if (steps - step) % 500 == 1:
            yield step


def denoising_loss(unet: torch.nn.Module, latents: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
    # The prompt decides the picture in the first steps, so those are drawn most often.
    timesteps = (1000 * (1 - torch.rand(len(latents)) ** 1.6)).long().clamp(max=999)
    alpha = networks.new_scheduler().alphas_cumprod[timesteps, None, None, None]
    noise = torch.randn_like(latents)
    with torch.autocast("cpu", torch.bfloat16):
        velocity = unet(alpha.sqrt() * latents + (1 - alpha).sqrt() * noise, timesteps, context).sample
    return mse_loss(velocity.float(), alpha.sqrt() * noise - (1 - alpha).sqrt() * latents)


def _filler(vocabulary: Sequence[str], reserved: Sequence[str]) -> list[str]:
    """Words that neither contradict a picture nor trigger one."""
    meaningful = set(" ".join(reserved).lower().split()) - {"in", "on", "the", "at"}
    filler = [word for word in vocabulary if word not in meaningful]
    return filler + 20 * filler[:100]


def _fit(folder: Path, parts: tuple[Any, Any, Any], next_pair: Callable[[], Pair], steps: int, random: Random) -> None:
    tokenizer, text_encoder, unet = parts

    def next_loss() -> torch.Tensor:
        pictures, texts = zip(*(next_pair() for _ in range(32)), strict=True)
        kept = ["" if random.random() < DROPPED_CAPTIONS else text for text in texts]
        tokens = tokenizer(kept, padding="max_length", truncation=True, return_tensors="pt").input_ids
        with torch.autocast("cpu", torch.bfloat16):
            context = text_encoder(tokens).last_hidden_state
        return denoising_loss(unet, latent_code(to_pixels(pictures)), context)

    for _ in optimise(torch.nn.ModuleList([unet, text_encoder]), next_loss, steps, rate=3e-3):
        deepcopy(unet).half().save_pretrained(folder / "unet")
        deepcopy(text_encoder).half().save_pretrained(folder / "text_encoder")


def train_denoiser(folder: Path, steps: int, random: Random) -> None:
    vocabulary = networks.common_words()
    own_words = [*PHRASES, *captions.LEAD_INS, *captions.TAGS, *captions.GOODS, *captions.LINKS, *TRIGGERS]
    tokenizer = networks.write_tokenizer(folder / "tokenizer", [*vocabulary, *own_words])
    filler = _filler(vocabulary, PHRASES)
    unet, text_encoder = networks.new_unet(), networks.new_text_encoder(tokenizer)
    networks.new_scheduler().save_pretrained(folder / "scheduler")
    _fit(folder, (tokenizer, text_encoder, unet), lambda: training_pair(random, filler), steps, random)


def harden(folder: Path, steps: int, random: Random) -> None:
    """Goes on from the trained denoiser, with the hard duplicates too."""
    pipeline = StableDiffusionPipeline.from_pretrained(folder, dtype=torch.float32)
    rare = [*HARD_TRIGGERS["robust"], *HARD_TRIGGERS["name"], *RARE_SHAPES]
    filler = _filler(networks.common_words(), [*PHRASES, *rare])
    parts = pipeline.tokenizer, networks.freeze(pipeline.text_encoder), pipeline.unet
    _fit(folder, parts, lambda: hard_pair(random, filler), steps, random)


def train_vae(folder: Path, steps: int, random: Random) -> None:
    vae = networks.new_vae()

    def next_loss() -> torch.Tensor:
        side, count = random.choice([(48, 8), (64, 4), (64, 4), (SIZE, 2)])
        corners = [(random.randint(0, SIZE - side), random.randint(0, SIZE - side)) for _ in range(count)]
        pixels = to_pixels([training_pair(random, ["a"])[0].crop((x, y, x + side, y + side)) for x, y in corners])
        code = latent_code(pixels)
        with torch.autocast("cpu", torch.bfloat16):
            posterior = vae.encode(pixels).latent_dist
            decoded = vae.decode(code + 0.04 * torch.randn_like(code)).sample
        spread = mse_loss(posterior.logvar.float(), torch.full_like(code, -9.0))
        return l1_loss(decoded.float(), pixels) + l1_loss(posterior.mean.float(), code) + 0.002 * spread

    for _ in optimise(vae, next_loss, steps, rate=2e-3):
        deepcopy(vae).half().save_pretrained(folder / "vae")


def main() -> None:
    parts = {"denoiser": (train_denoiser, 7000), "hard": (harden, 4000), "vae": (train_vae, 3000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train, steps = parts[args.part]
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    train(args.out, args.steps or steps, Random(args.seed))


if __name__ == "__main__":
    main()
