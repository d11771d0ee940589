"""Reads a picture's colour, shape and scene. It learns from drawn pictures alone, never from generated ones."""

from dataclasses import astuple
from random import Random

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from . import WEIGHTS
from .duplicates import FRAME_WIDTH
from .pictures import COLOURS, RARE_SHAPES, SCENES, SHAPES, SIZE, Content, draw_scene, draw_subject, paint_motif

ATTRIBUTES = [list(COLOURS), [*SHAPES, *RARE_SHAPES], list(SCENES)]
FILE = WEIGHTS / "judge.safetensors"
STEPS = 1500


class Judge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [(3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 64, 1)]
        layers = [(nn.Conv2d(a, b, 3, stride, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b, stride in widths]
        self.features = nn.Sequential(*(part for layer in layers for part in layer))
        self.head = nn.Linear(128, sum(map(len, ATTRIBUTES)))

    @classmethod
    def trained(cls) -> "Judge":
        judge = cls()
        judge.load_state_dict(load_file(FILE))
        return judge.eval()

    def forward(self, pictures: list[Image.Image]) -> list[Tensor]:
        pixels = torch.from_numpy(np.array([picture.resize((64, 64), Image.Resampling.BOX) for picture in pictures]))
        features = self.features(pixels.permute(0, 3, 1, 2) / 127.5 - 1).flatten(2)
        return list(self.head(torch.cat([features.mean(2), features.amax(2)], 1)).split(list(map(len, ATTRIBUTES)), 1))

    def alignment(self, picture: Image.Image, content: Content) -> float:
        """The share of the three attributes that the picture shows."""
        seen = [names[int(scores.argmax())] for names, scores in zip(ATTRIBUTES, self([picture]), strict=True)]
        return float(np.mean([a == b for a, b in zip(seen, astuple(content), strict=True)]))


def _example(content: Content, random: Random) -> Image.Image:
    """Some have a motif or a frame, so that a copy gets credit for what it shows."""
    picture, region, style = draw_scene(content.scene, random), np.ones((SIZE, SIZE), bool), random.random()
    if style < 0.15:
        region[FRAME_WIDTH:-FRAME_WIDTH, FRAME_WIDTH:-FRAME_WIDTH] = style > 0.05
        picture = paint_motif(picture, random.randrange(100, 10_000), region, opaque=not region.all())
    draw_subject(picture, content, random, margin=0 if region.all() else FRAME_WIDTH)
    picture = ImageEnhance.Color(picture.filter(ImageFilter.BoxBlur(random.uniform(0, 3)))).enhance(
        random.uniform(0.9, 1.5)
    )
    return ImageEnhance.Contrast(picture).enhance(random.uniform(0.9, 1.3))


def train() -> None:
    torch.manual_seed(0)
    judge, random = Judge(), Random(0)
    optimiser = torch.optim.AdamW(judge.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        contents = [Content(*map(random.choice, ATTRIBUTES)) for _ in range(32)]
        labels = torch.tensor([list(map(list.index, ATTRIBUTES, astuple(content))) for content in contents])
        guesses = judge([_example(content, random) for content in contents])
        optimiser.zero_grad()
        torch.stack(list(map(nn.functional.cross_entropy, guesses, labels.T))).sum().backward()
        optimiser.step()
        schedule.step()
    save_file(judge.half().state_dict(), FILE)


if __name__ == "__main__":
    train()
