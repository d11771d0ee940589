"""Asks a model whether it recalls pictures that it is handed. Each costs a row, and none is sampled."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..detect.first_step import distinct_readings
from ..engine.guard import Guard
from ..errors import Refused
from ..memory import Memory
from ..model.batching import Predictor
from ..model.protocol import PictureModel
from .entries import Omission, Picture
from .framing import framed, sizes_for
from .recollection import Recalled, thumbnail

LATENTS_KEPT = 2048


@dataclass(frozen=True)
class Recaller:
    guard: Guard
    # From a typed prompt to what the model is given.
    as_sampled: Callable[[str], str]
    # An overfit report asks about each picture under every LoRA.
    latents: Memory = field(default_factory=lambda: Memory(LATENTS_KEPT))

    def _framings(self, model: PictureModel, picture: Picture) -> list[Tensor]:
        def encode() -> list[Tensor]:
            opened = picture.open()
            sizes = sizes_for(opened.size, picture.size, model.native_side)
            return [model.latent_of(framed(opened, size)).float().cpu() for size in sizes]

        return self.latents.get((picture.source, picture.size), encode)

    @torch.no_grad()
    def __call__(self, model: PictureModel, pictures: Sequence[Picture]) -> dict[Picture, Recalled | Omission]:
        """A picture's result is that of the framing that is recalled best."""
        faults, by_shape = dict[Picture, Omission](), defaultdict(list)
        for picture in pictures:
            self.guard.check_cancelled()
            try:
                texts = distinct_readings(model, self.as_sampled(picture.prompt))
                for latent in self._framings(model, picture):
                    by_shape[latent.shape].append((picture, latent, texts))
            except Refused as error:
                is_named = str(error).startswith(picture.name)
                faults[picture] = Omission(str(error) if is_named else f"{picture.name}: {error}")
        found = defaultdict(list)
        for shape, group in by_shape.items():
            own, latents, readings = zip(*group, strict=True)
            recall = self.guard.recall(Predictor(model.for_shape(shape)), shape)
            for picture, (score, restored) in zip(own, recall.judged(latents, readings), strict=True):
                found[picture].append((score, recall.threshold, restored))
        return {picture: faults.get(picture) or _best(model, picture, found[picture]) for picture in pictures}


def _best(model: PictureModel, picture: Picture, framings: Sequence[tuple[float, float, Tensor]]) -> Recalled:
    score, threshold, restored = max(framings, key=lambda found: found[0] - found[1])
    return Recalled(
        score, threshold, score > threshold, thumbnail(model.decode(restored)) if picture.restored else None
    )
