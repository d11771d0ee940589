"""Recall: a model that is shown a finished picture out of place and under noise restores it only if it knows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor
from torch.nn.functional import pad

from ..model.batching import Predictor, Text
from ..model.latents import fine_detail, moving_average, resized
from ..model.probe import FIRST_SEED, Probe, prefetch, seeded_noise

# In latent cells. The model follows a new picture to its new place, and puts a memorized one back.
# Much further, and it loses hold of fine stripes.
DISPLACEMENT = 0.5
# Detail fainter than this share of the picture's mean counts for less.
FAINT = 0.1
# Under a LoRA, a score this near the threshold gets a second look, under twice the noise.
DOUBT = 0.08


def displaced(latent: Tensor) -> Tensor:
    moved = pad(latent[None], (1, 0, 1, 0), mode="replicate")[0, :, :-1, :-1]
    return latent.lerp(moved, DISPLACEMENT)


def agreement(latent: Tensor, restored: Tensor) -> float:
    """The local correlation of fine detail, averaged over the frame: one strong edge is easy to guess."""

    def evened(picture: Tensor) -> Tensor:
        fine = fine_detail(picture)
        energy = moving_average(fine.square().sum(0, keepdim=True), 1)
        return fine / (energy + FAINT * energy.mean()).sqrt().clamp(min=1e-6)

    return float((evened(latent) * evened(restored)).sum(0).mean())


@dataclass(frozen=True)
class Recall:
    """For one model at one size. A larger latent is scaled to that size, where memorized pictures form."""

    predictor: Predictor
    shape: Sequence[int]
    sigma: float
    threshold: float

    def probe(self, latent: Tensor, sigma: float) -> Probe:
        device = self.predictor.model.device
        picture = _at_unit_contrast(displaced(resized(latent.float().to(device), self.shape)))
        return Probe(self.predictor, picture + sigma * seeded_noise(FIRST_SEED - 1, self.shape, device), sigma)

    def _restorations(self, latents: Sequence[Tensor], texts: Sequence[Sequence[Text]]) -> list[tuple[float, Tensor]]:
        """Each latent's highest score under any of its texts, and what the model made of it. A text costs a row."""
        probes = [self.probe(latent, self.sigma) for latent in latents]
        prefetch((probe, text) for probe, asked in zip(probes, texts, strict=True) for text in asked)
        scored = (
            [(agreement(resized(latent.to(clean), self.shape), clean), clean) for clean in probe.clean.values()]
            for latent, probe in zip(latents, probes, strict=True)
        )
        return [max(own, key=lambda pair: pair[0]) for own in scored]

    def scores(self, latents: Sequence[Tensor], texts: Sequence[Sequence[Text]]) -> list[float]:
        return [score for score, _ in self._restorations(latents, texts)]

    def judged(self, latents: Sequence[Tensor], texts: Sequence[Sequence[Text]]) -> list[tuple[float, Tensor]]:
        """The same for finished pictures. A weakened LoRA copies loosely, and scores hardly above a healthy one.

        But its score holds under more noise, where a healthy one's fades.
        """
        found = self._restorations(latents, texts)
        rows = [row for row, (score, _) in enumerate(found) if 0 <= self.threshold - score < DOUBT]
        if not rows or not self.predictor.model.networks:
            return found
        again = replace(self, sigma=2 * self.sigma).scores([latents[r] for r in rows], [texts[r] for r in rows])
        for row, second in zip(rows, again, strict=True):
            first, restored = found[row]
            found[row] = max(first, (first + second) / 2 + DOUBT), restored
        return found


def _at_unit_contrast(latent: Tensor) -> Tensor:
    """So that the noise hides as much of a picture at CFG scale 15 as at 1."""
    mean = latent.mean((1, 2), keepdim=True)
    return mean + (latent - mean) / (latent - mean).std().clamp(min=1e-3)
