"""The first denoising step on one noise, asked about any text."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .errors import PrssError
from .model import Predictor


def seeded_noise(seed: int, shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed)).to(device)


class Probe:
    """Thresholds hold at the model's top noise level. `lower_sigma` is where a sampler such as DDIM starts."""

    def __init__(self, predictor: Predictor, noise: Tensor, lower_sigma: float | None = None) -> None:
        self.predictor, self.model, self.noise, self.lower_sigma = predictor, predictor.model, noise, lower_sigma
        self.sigma = lower_sigma or self.model.sigma_max
        # Those samplers give the U-Net the noise as it is. The others scale it by sigma, and then down again.
        self.latent = noise.float() * (math.hypot(lower_sigma, 1) if lower_sigma else self.sigma)
        self.clean: dict[str, Tensor] = {}

    def learn(self, text: str, clean: Tensor) -> None:
        if not clean.isfinite().all():
            raise PrssError("PRSS cannot judge a prediction that is NaN or infinite. Try the model in full precision.")
        self.clean[text] = clean

    def gaps(self, texts: Sequence[str]) -> list[Tensor]:
        """What each text adds to the empty prompt's clean latent: `p - u`."""
        prefetch((self, text) for text in ["", *texts])
        return [self.clean[text] - self.clean[""] for text in texts]


def prefetch(questions: Iterable[tuple[Probe, str]]) -> None:
    """Answers in shared batches what several probes of one model are about to be asked."""
    new = [(probe, text) for probe, text in dict.fromkeys(questions) if text not in probe.clean]
    for sigma in dict.fromkeys(probe.sigma for probe, _ in new):
        probes, texts = zip(*((probe, text) for probe, text in new if probe.sigma == sigma), strict=True)
        predictor = probes[0].predictor
        answers = predictor.predict(predictor.encode(texts), [probe.latent for probe in probes], sigma)
        for probe, text, answer in zip(probes, texts, answers, strict=True):
            probe.learn(text, answer)
