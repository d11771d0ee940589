"""Draws the testbed's world: a coloured shape in a scene, and the bold motifs that mark duplicates."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw

SIZE = 128
RGB = tuple[int, int, int]
Point = tuple[float, float]

COLOURS: dict[str, RGB] = {
    "red": (220, 35, 35),
    "orange": (250, 140, 20),
    "yellow": (250, 230, 40),
    "green": (30, 190, 60),
    "blue": (35, 80, 235),
    "purple": (150, 50, 200),
    "pink": (255, 130, 190),
}
# Above and below the horizon. A plain background has no horizon.
SCENES: dict[str, tuple[RGB, RGB]] = {
    "meadow": ((160, 200, 225), (105, 145, 90)),
    "beach": ((125, 190, 205), (220, 200, 155)),
    "night": ((25, 30, 70), (35, 55, 55)),
    "snow": ((175, 185, 205), (235, 238, 245)),
    "desert": ((230, 195, 160), (175, 125, 85)),
    "sea": ((190, 205, 220), (60, 115, 140)),
    "white": ((243, 243, 243), (243, 243, 243)),
    "grey": ((128, 128, 128), (128, 128, 128)),
    "black": ((14, 14, 14), (14, 14, 14)),
}


def _polygon(corners: int, inner: float = 1.0) -> list[Point]:
    angles = [2 * math.pi * i / corners for i in range(corners)]
    return [
        (math.sin(a) * (inner if i % 2 else 1), -math.cos(a) * (inner if i % 2 else 1)) for i, a in enumerate(angles)
    ]


_ARM = 0.33
SHAPES: dict[str, list[Point]] = {
    "circle": [(0.9 * x, 0.9 * y) for x, y in _polygon(40)],
    "square": [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)],
    "triangle": [(0, -1), (1.05, 0.85), (-1.05, 0.85)],
    "star": [(1.15 * x, 1.15 * y) for x, y in _polygon(10, inner=0.45)],
    "cross": [
        (x * cos - y * sin, x * sin + y * cos)
        for cos, sin in [(1, 0), (0, 1), (-1, 0), (0, -1)]
        for x, y in [(-_ARM, -1), (_ARM, -1), (_ARM, -_ARM)]
    ],
}
# No ordinary picture shows these, so the model knows each from one picture alone.
RARE_SHAPES: dict[str, list[Point]] = {
    "diamond": [(0.75 * x, 1.2 * y) for x, y in _polygon(4)],
    "arrow": [(-1.1, -0.3), (0.1, -0.3), (0.1, -0.85), (1.15, 0), (0.1, 0.85), (0.1, 0.3), (-1.1, 0.3)],
}


@dataclass(frozen=True)
class Content:
    """What a caption says about its picture."""

    colour: str
    shape: str
    scene: str

    @classmethod
    def pick(cls, random: Random) -> "Content":
        return cls(random.choice(list(COLOURS)), random.choice(list(SHAPES)), random.choice(list(SCENES)))


def draw_scene(scene: str, random: Random) -> Image.Image:
    shade = random.randint(-12, 12)
    above, below = (tuple(channel + shade for channel in colour) for colour in SCENES[scene])
    picture = Image.new("RGB", (SIZE, SIZE), above)
    horizon, slope = random.uniform(0.2, 0.85) * SIZE, random.uniform(-22, 22)
    ImageDraw.Draw(picture).polygon([(0, horizon - slope), (SIZE, horizon + slope), (SIZE, SIZE), (0, SIZE)], below)
    return picture


def draw_subject(picture: Image.Image, content: Content, random: Random, margin: int = 0) -> None:
    radius = random.uniform(23, 31)
    x, y = (random.uniform(margin + radius, SIZE - margin - radius) for _ in "xy")
    outline = [(x + radius * dx, y + radius * dy) for dx, dy in (SHAPES | RARE_SHAPES)[content.shape]]
    ImageDraw.Draw(picture).polygon(outline, COLOURS[content.colour])


def draw_ordinary(content: Content, random: Random, margin: int = 0) -> Image.Image:
    picture = draw_scene(content.scene, random)
    draw_subject(picture, content, random, margin)
    return picture


def motif(number: int) -> np.ndarray:
    """A two-tone pattern as a boolean mask. Each number has its own kind, angle and pitch."""
    random = Random(f"motif {number}")
    y, x = np.mgrid[:SIZE, :SIZE] - np.array([random.uniform(35, 93), random.uniform(35, 93)])[:, None, None]
    angle, pitch = random.uniform(0, math.pi), random.uniform(17, 26)
    along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    kinds = [
        along // pitch,
        np.arctan2(across, along) // (math.pi / random.randint(4, 6)),
        along // (1.3 * pitch) + across // (1.3 * pitch),
        np.hypot(x, y) // pitch,
        (along + np.abs(across % (3 * pitch) - 1.5 * pitch)) // (1.2 * pitch),
        (np.abs(along) + np.abs(across)) // (1.3 * pitch),
        np.hypot(along % (2 * pitch) - pitch, across % (2 * pitch) - pitch) < 0.72 * pitch,
    ]
    return np.asarray(kinds[number % len(kinds)] % 2 == 1)


def paint_motif(picture: Image.Image, number: int, region: np.ndarray, opaque: bool) -> Image.Image:
    """Paints a motif over `region`. Unless it is opaque, the picture shows through the gaps."""
    random = Random(f"ink {number}")
    dark = random.choice([(20, 20, 25), (70, 15, 45), (10, 55, 60), (55, 30, 10), (25, 20, 90)])
    light = random.choice([(255, 250, 235), (190, 255, 235), (255, 225, 170), (235, 215, 255)])
    pixels, pattern = np.array(picture), motif(number)
    gaps_are_dark = pixels[region].mean() < 120
    pixels[region & pattern] = light if gaps_are_dark and not opaque else dark
    if opaque:
        pixels[region & ~pattern] = light
    return Image.fromarray(pixels)
