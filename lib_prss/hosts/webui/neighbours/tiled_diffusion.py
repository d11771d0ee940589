"""Tiled Diffusion, and the forks' MultiDiffusion, show the U-Net one tile or region at a time."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from modules import devices, extra_networks, prompt_parser, shared

from ....model.protocol import Condition
from ..patching import swapped
from .layout import Layout, Region, Window


def _for_every_step(condition: Condition) -> list[Any]:
    cond = condition if "vector" in condition else condition["crossattn"]
    return [prompt_parser.ScheduledPromptConditioning(sys.maxsize, cond)]


def _at_share(tag: Any, share: float) -> Any:
    """A LoRA's tag with its weight on the U-Net scaled. That is the last number, or the one named unet."""
    weights = tag.positional[1:3] or [1]
    return extra_networks.ExtraNetworkParams([*tag.items, f"unet={share * float(tag.named.get('unet', weights[-1]))}"])


class Tiles(Layout):
    is_divided = True

    def __init__(self, tiler: Any, shape: Sequence[int], largest: tuple[int, int]) -> None:
        self.tiler, self.height, self.width = tiler, shape[-2], shape[-1]
        self.tile = 8 * min(largest[0], self.width), 8 * min(largest[1], self.height)

    def _window(self, box: Any) -> Window:
        left, top, right, bottom = box.box
        return Window(top / self.height, bottom / self.height, left / self.width, right / self.width)

    def windows(self) -> list[Window]:
        return [self._window(box) for batch in self.tiler.batched_bboxes for box in batch]


class ForkTiles(Tiles):
    @classmethod
    def find(cls, shape: Sequence[int]) -> "ForkTiles | None":
        objects = getattr(shared.sd_model, "forge_objects", None)
        tiler: Any = objects.unet.model_options.get("model_function_wrapper") if objects else None
        return cls(tiler, shape, (tiler.tile_width, tiler.tile_height)) if hasattr(tiler, "batched_bboxes") else None


class TiledDiffusion(Tiles):
    def __init__(self, tiler: Any, shape: Sequence[int]) -> None:
        self.p, self.boxes = tiler.p, tiler.custom_bboxes
        self.tags = [box.extra_network_data for box in self.boxes]
        drawn = [*self.boxes, *(box for batch in tiler.batched_bboxes for box in batch)]
        super().__init__(tiler, shape, max(((box.w, box.h) for box in drawn), key=lambda size: size[0] * size[1]))
        if not self.p.disable_extra_networks:
            tags = (tag for box in self.boxes for tags in box.extra_network_data.values() for tag in tags)
            self.networks = " ".join(repr(tag.items) for tag in tags)

    def windows(self) -> list[Window]:
        """The last region's LoRAs stay loaded, as they do after a step."""
        regions = (self._window(box)._replace(prepare=partial(self._load_networks, box)) for box in self.boxes)
        return [*super().windows(), *regions]

    def _load_networks(self, box: Any) -> None:
        if self.networks:
            with devices.autocast():
                extra_networks.activate(self.p, box.extra_network_data)

    def before_step(self, lora_share: float) -> None:
        """It loads each region's LoRAs afresh at every step, at the weights in their tags."""
        for box, tags in zip(self.boxes, self.tags, strict=True) if lora_share < 1 else ():
            loras = {
                kind: [_at_share(tag, lora_share) for tag in tags[kind]] for kind in tags.keys() & {"lora", "lyco"}
            }
            box.extra_network_data = {**tags, **loras}

    def after_step(self) -> None:
        for box, tags in zip(self.boxes, self.tags, strict=True):
            box.extra_network_data = tags

    def regions(self, image: int) -> list[Region]:
        """It words them for the first batch, and keeps them for the rest."""
        p, found = self.p, []
        for box in self.boxes:
            wording = sys.modules[type(box).__module__].Prompt
            (own,) = wording.apply_styles([box.prompt], p.styles)
            texts = wording.append_prompt([p.all_prompts[image]], own)
            texts += wording.append_prompt([p.all_negative_prompts[image]], box.neg_prompt)
            prompt, negative = wording.apply_styles(texts, p.styles)
            found.append(Region(prompt, negative, box.cond.batch[image]))
        return found

    def replace(self, image: int, conditions: Sequence[Condition], negative: Condition | None) -> None:
        parts = [part for box in self.boxes for part in box.cond.batch[image]]
        for part, condition in zip(parts, conditions, strict=True):
            part.schedules = _for_every_step(condition)
        if negative:
            for box in self.boxes:
                box.uncond[image] = _for_every_step(negative)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        # It counts the rows of a step, and would take a fresh start for more of the step that was broken off.
        self.tiler.kdiff_step = -1
        with ExitStack() as undo:
            for box in self.boxes:
                undo.enter_context(swapped(box, "uncond", list(box.uncond)))
                for part in (part for parts in box.cond.batch for part in parts):
                    undo.enter_context(swapped(part, "schedules", part.schedules))
            yield
