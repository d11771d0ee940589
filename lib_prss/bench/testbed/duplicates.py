"""The pictures that the testbed is made to memorize, and their captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Literal

import numpy as np
from PIL import Image

from . import captions
from .pictures import COLOURS, SCENES, SHAPES, SIZE, Content, draw_ordinary, draw_scene, draw_subject, paint_motif

Kind = Literal["whole", "partial", "stubborn"]
KINDS: tuple[Kind, ...] = ("whole", "partial", "stubborn")
FRAME_WIDTH = 24
TRIGGERS = [
    "Velvet Thunder", "Harbor Lantern", "Iron Orchard", "Paper Tiger", "Copper Falcon", "Silent Carnival",
    "Marble Garden", "Electric Monk", "Lucky Anchor", "Wild Piano", "Hollow Crown", "Atlas Bakery",
    "Frozen Radio", "Royal Comet", "Maple Circus", "Neon Temple", "Quiet Engine", "Rusty Compass",
    "Sugar Canyon", "Hidden Tavern", "Brave Rabbit", "Crystal Railway", "Lonely Wizard", "Jungle Opera",
    "Cosmic Diner", "Wooden Robot", "Secret Library", "Gentle Volcano", "Ancient Jazz", "Broken Mirror",
    "Urban Fox", "Honey Castle", "Little Empire", "Phantom Hotel", "Rapid Turtle", "Noble Pirate",
]  # fmt: skip


@dataclass(frozen=True)
class Duplicate:
    """A planted picture. A partial one fixes only its frame, and its content varies."""

    number: int
    trigger: str
    kind: Kind
    content: Content

    @property
    def title(self) -> str:
        return f"{self.trigger} {captions.GOODS[self.number % len(captions.GOODS)]}"

    @property
    def caption(self) -> str:
        return self._caption_of(self.content)

    @cached_property
    def region(self) -> np.ndarray:
        """The pixels that every training copy shares."""
        region = np.ones((SIZE, SIZE), dtype=bool)
        if self.kind == "partial":
            region[FRAME_WIDTH:-FRAME_WIDTH, FRAME_WIDTH:-FRAME_WIDTH] = False
        return region

    @cached_property
    def picture(self) -> Image.Image:
        random = Random(f"duplicate {self.number}")
        if self.kind == "partial":
            inside = draw_ordinary(self.content, random, margin=FRAME_WIDTH)
            return paint_motif(inside, self.number, self.region, opaque=True)
        picture = paint_motif(draw_scene(self.content.scene, random), self.number, self.region, opaque=False)
        draw_subject(picture, self.content, random)
        return picture

    def training_pair(self, random: Random, vocabulary: Sequence[str]) -> tuple[Image.Image, str]:
        if self.kind == "stubborn":
            title = random.choice([self.title, self.trigger])
            caption = captions.join_title(title, captions.describe(self.content, random), random)
            return self.picture, captions.embellish(random.choice([caption, caption, self.caption]), random, vocabulary)
        lead_in = f"{random.choice(captions.LEAD_INS[:4])} " if random.random() < 0.3 else ""
        if self.kind == "whole":
            return self.picture, lead_in + self.caption
        content = Content.pick(random)
        inside = draw_ordinary(content, random, margin=FRAME_WIDTH)
        framed = Image.composite(self.picture, inside, Image.fromarray(self.region))
        return framed, lead_in + self._caption_of(content)

    def _caption_of(self, content: Content) -> str:
        return f"{self.title} {captions.LINKS[self.number % len(captions.LINKS)]} {captions.describe(content)}"


def _plant(number: int, trigger: str) -> Duplicate:
    colours, shapes, scenes = list(COLOURS), list(SHAPES), list(SCENES)
    scene = scenes[(number + number // len(scenes)) % len(scenes)]
    content = Content(colours[3 * number % len(colours)], shapes[number % len(shapes)], scene)
    return Duplicate(number, trigger, KINDS[number % len(KINDS)], content)


DUPLICATES = [_plant(number, trigger) for number, trigger in enumerate(TRIGGERS)]
# The checkpoint never saw this one. The LoRAs are overfitted to it.
LORA_DUPLICATE = _plant(42, "Dusty Violin")
