"""Compares a job's pictures with the user's reference pictures, first while they can still be drawn again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from modules import processing
from PIL.Image import Image
from torch import Tensor

from ....engine.guard import Guard
from ....errors import Cancelled, PrssError
from ....memory import Memory
from ....verify.checks import REFERENCE, Check, Picture
from ....verify.recall import Recall
from ....verify.references import THRESHOLD, References
from ..adapters.model import WebUIModel
from ..adapters.pixels import as_picture
from ..patching import swapped
from ..references import chosen_folder, indexed


class ReferenceCheck:
    """A picture is decoded and described once, however often it is asked about."""

    def __init__(self, references: References) -> None:
        self.references, self.known = references, Memory()
        self.last_decoded: tuple[Tensor, Sequence[Tensor]] | None = None

    @classmethod
    def for_job(cls, p: Any, guard: Guard) -> "ReferenceCheck | None":
        if not (folder := chosen_folder()):
            return None
        try:
            references = indexed(folder, guard.progress)
        except Cancelled:
            raise PrssError(
                "PRSS was interrupted while it read the reference pictures. It will go on from there."
            ) from None
        guard.show_progress("")
        if references.faults:
            p.comment(f"PRSS cannot read {len(references.faults):,} of the reference pictures. The console names them.")
        return cls(references)

    def of(self, picture: Image) -> Check:
        def compare() -> Check:
            return Check(REFERENCE, self.references.nearest([picture])[0].similarity, THRESHOLD)

        return self.known.get(hashlib.sha256(picture.convert("RGB").tobytes()).digest(), compare)

    def __call__(self, recall: Recall, pictures: Sequence[Picture]) -> list[Check]:
        latents, self.last_decoded = torch.stack([picture.latent for picture in pictures]), None
        self.last_decoded = latents, cast(WebUIModel, recall.predictor.model).decoded(latents)
        return [self.of(as_picture(sample)) for sample in self.last_decoded[1]]

    def _decode(self, decode: Callable[..., Any], model: Any, batch: Tensor, *args: Any, **kwargs: Any) -> Any:
        last, self.last_decoded = self.last_decoded, None
        return last[1] if last and last[0].equal(batch.to(last[0])) else decode(model, batch, *args, **kwargs)

    @contextmanager
    def in_the_loop(self, guard: Guard) -> Iterator[None]:
        guard.methods[guard.options.method] = replace(guard.method, checks=(*guard.method.checks, self))
        with swapped(processing, "decode_latent_batch", partial(self._decode, processing.decode_latent_batch)):
            yield
