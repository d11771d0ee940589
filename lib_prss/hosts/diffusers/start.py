"""What a call's sampling starts from, and how to go back there."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Generators = torch.Generator | Sequence[torch.Generator] | None


def listed(generator: Generators) -> list[torch.Generator]:
    return [generator] if isinstance(generator, torch.Generator) else list(generator or ())


def fresh_seeds(generator: Generators) -> list[int | None]:
    """Each generator's seed, if nothing has been drawn from it yet."""

    def is_fresh(own: torch.Generator) -> bool:
        return own.get_state().equal(torch.Generator(own.device).manual_seed(own.initial_seed()).get_state())

    return [own.initial_seed() if is_fresh(own) else None for own in listed(generator)]


@dataclass(frozen=True, eq=False)
class Start:
    # As the pipeline prepared them, and the unit noise in them.
    latents: Tensor
    noises: Tensor
    # What it would have prepared from other noise.
    prepare: Callable[[Tensor], Tensor]
    # img2img's pictures.
    sources: Tensor | None = None

    def seeds(self, known: Sequence[int | None]) -> list[int]:
        """Any new seed follows from these, so images with different noise must differ in them."""
        known = known if len(known) == len(self.noises) else [None] * len(self.noises)
        pairs = zip(known, self.noises, strict=True)
        return [zlib.crc32(noise.float().cpu().numpy().tobytes()) if seed is None else seed for seed, noise in pairs]

    def with_noises(self, noises: Tensor) -> Tensor:
        """Rows whose noise is their own stay as they were, to the last bit."""
        is_own = (noises == self.noises).flatten(1).all(1)[:, None, None, None]
        return torch.where(is_own, self.latents, self.prepare(noises).to(self.latents))
