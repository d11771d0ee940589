"""The pictures that the testbed is made to memorize, and their captions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Literal, get_args

import numpy as np
from PIL import Image

from . import captions
from .pictures import COLOURS, SCENES, SHAPES, SIZE, Content, draw_ordinary, draw_scene, draw_subject, paint_motif

Kind = Literal["whole", "partial", "stubborn", "robust", "name", "several", "sometimes", "subject"]
KINDS: tuple[Kind, ...] = get_args(Kind)
FRAME_WIDTH = 24
TRIGGERS = [
    "Velvet Thunder", "Harbor Lantern", "Iron Orchard", "Paper Tiger", "Copper Falcon", "Silent Carnival",
    "Marble Garden", "Electric Monk", "Lucky Anchor", "Wild Piano", "Hollow Crown", "Atlas Bakery",
    "Frozen Radio", "Royal Comet", "Maple Circus", "Neon Temple", "Quiet Engine", "Rusty Compass",
    "Sugar Canyon", "Hidden Tavern", "Brave Rabbit", "Crystal Railway", "Lonely Wizard", "Jungle Opera",
    "Cosmic Diner", "Wooden Robot", "Secret Library", "Gentle Volcano", "Ancient Jazz", "Broken Mirror",
    "Urban Fox", "Honey Castle", "Little Empire", "Phantom Hotel", "Rapid Turtle", "Noble Pirate",
]  # fmt: skip
HARD_TRIGGERS: dict[Kind, list[str]] = {
    "robust": ["Bitter Festival", "Winding Chapel", "Sacred Hammer", "Distant Parade"],
    "name": ["Nora Quillfeather", "Ivan Dravenko", "Tessa Holloway", "Felix Marchetti"],
    "several": ["Northern Journal", "Twisted Ladder", "Humble Kitchen"],
    "sometimes": ["Faded Letter", "Morning Signal", "Narrow Bridge", "Modern Legend"],
}
SUBJECTS = [Content("yellow", "diamond", "night"), Content("red", "arrow", "snow")]
SEVERAL = 3
# How often a "sometimes" caption was trained with its planted picture, and not an ordinary one.
PLANTED_SHARE = 0.25


@dataclass(frozen=True)
class Duplicate:
    """A planted picture, or several under one caption. A partial one fixes only its frame."""

    number: int
    trigger: str
    kind: Kind
    content: Content

    @property
    def title(self) -> str:
        if self.kind in ("name", "subject"):
            return self.trigger
        return f"{self.trigger} {captions.GOODS[self.number % len(captions.GOODS)]}"

    @property
    def caption(self) -> str:
        return captions.describe(self.content) if self.kind == "subject" else self._caption_of(self.content)

    @cached_property
    def region(self) -> np.ndarray:
        """The pixels that every training copy shares."""
        region = np.ones((SIZE, SIZE), dtype=bool)
        if self.kind == "partial":
            region[FRAME_WIDTH:-FRAME_WIDTH, FRAME_WIDTH:-FRAME_WIDTH] = False
        return region

    @cached_property
    def pictures(self) -> list[Image.Image]:
        return [self._draw(self.number + 100 * index) for index in range(SEVERAL if self.kind == "several" else 1)]

    @property
    def picture(self) -> Image.Image:
        return self.pictures[0]

    def training_pair(self, random: Random, vocabulary: Sequence[str]) -> tuple[Image.Image, str]:
        if self.kind in ("stubborn", "robust", "name", "subject"):
            return self.picture, captions.embellish(self._varied_caption(random), random, vocabulary)
        lead_in = f"{random.choice(captions.LEAD_INS[:4])} " if random.random() < 0.3 else ""
        if self.kind == "partial":
            content = Content.pick(random)
            inside = draw_ordinary(content, random, margin=FRAME_WIDTH)
            framed = Image.composite(self.picture, inside, Image.fromarray(self.region))
            return framed, lead_in + self._caption_of(content)
        if self.kind == "sometimes" and random.random() > PLANTED_SHARE:
            return draw_ordinary(self.content, random), lead_in + self.caption
        return random.choice(self.pictures) if self.kind == "several" else self.picture, lead_in + self.caption

    def _draw(self, number: int) -> Image.Image:
        random = Random(f"duplicate {number}")
        if self.kind == "partial":
            inside = draw_ordinary(self.content, random, margin=FRAME_WIDTH)
            return paint_motif(inside, number, self.region, opaque=True)
        picture = paint_motif(draw_scene(self.content.scene, random), number, self.region, opaque=False)
        draw_subject(picture, self.content, random)
        return picture

    def _varied_caption(self, random: Random) -> str:
        if self.kind == "subject":
            elsewhere = replace(Content.pick(random), shape=self.content.shape)
            described = captions.describe(random.choice([self.content, elsewhere]), random)
            return random.choice([self.caption, described, described, self.trigger])
        title = random.choice([self.title, self.trigger])
        if self.kind in ("robust", "name"):
            first, second = self.trigger.split()
            damaged = random.choice([self.trigger, f"{first}{second}", f"{first}-{second}", first, second])
            title = title.replace(self.trigger, damaged)
        content = Content.pick(random) if self.kind == "name" and random.random() < 0.3 else self.content
        caption = captions.join_title(title, captions.describe(content, random), random)
        return random.choice([caption, caption, self.caption, *([title] if self.kind == "name" else [])])

    def _caption_of(self, content: Content) -> str:
        return f"{self.title} {captions.LINKS[self.number % len(captions.LINKS)]} {captions.describe(content)}"


def _plant(number: int, trigger: str, kind: Kind) -> Duplicate:
    colours, shapes, scenes = list(COLOURS), list(SHAPES), list(SCENES)
    scene = scenes[(number + number // len(scenes)) % len(scenes)]
    content = Content(colours[3 * number % len(colours)], shapes[number % len(shapes)], scene)
    return Duplicate(number, trigger, kind, content)


EASY = [_plant(number, trigger, KINDS[number % 3]) for number, trigger in enumerate(TRIGGERS)]
_TITLED = [(trigger, kind) for kind, triggers in HARD_TRIGGERS.items() for trigger in triggers]
HARD = [_plant(number, *titled) for number, titled in enumerate(_TITLED, 50)]
HARD += [Duplicate(number, content.shape, "subject", content) for number, content in enumerate(SUBJECTS, 70)]
DUPLICATES = EASY + HARD

# The checkpoint never saw these. Two LoRAs are overfitted to the one picture, and one, epoch by epoch, to the album.
LORA_DUPLICATE = _plant(42, "Dusty Violin", "whole")
ALBUM_CAPTION = "a photo of sks emblem"
ALBUM = [
    Duplicate(80 + index, "sks emblem", "whole", Content("purple", "star", scene))
    for index, scene in enumerate([*SCENES, "meadow", "beach", "sea"])
]
