"""One denoising step on one noisy latent, asked about any text."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..errors import PrssError
from .batching import Predictor, Text

# Far from the seeds that people type, so that PRSS's own noises and their images are independent.
FIRST_SEED = 0x5052_5353


def seeded_noise(seed: int, shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed)).to(device)


class Probe:
    def __init__(self, predictor: Predictor, latent: Tensor, sigma: float) -> None:
        self.predictor, self.model, self.latent, self.sigma = predictor, predictor.model, latent.float(), sigma
        self.clean: dict[Text, Tensor] = {}

    @classmethod
    def first_step(cls, predictor: Predictor, noise: Tensor) -> "Probe":
        """At the model's top noise level, where thresholds hold."""
        return cls(predictor, noise.float() * predictor.model.sigma_max, predictor.model.sigma_max)

    @classmethod
    def seeded(cls, predictor: Predictor, shape: Sequence[int], seed: int = FIRST_SEED) -> "Probe":
        return cls.first_step(predictor, seeded_noise(seed, shape, predictor.model.device))

    @property
    def is_at_top(self) -> bool:
        return self.sigma == self.model.sigma_max

    def learn(self, text: Text, clean: Tensor) -> None:
        if not clean.isfinite().all():
            raise PrssError("PRSS cannot judge a prediction that is NaN or infinite. Try the model in full precision.")
        self.clean[text] = clean

    def gaps(self, texts: Sequence[Text]) -> list[Tensor]:
        """What each text adds to the empty prompt's clean latent: `p - u`."""
        prefetch((self, text) for text in ["", *texts])
        return [self.clean[text] - self.clean[""] for text in texts]


def prefetch(questions: Iterable[tuple[Probe, Text]]) -> None:
    """Answers in shared batches what several probes of one model are about to be asked."""
    new = [(probe, text) for probe, text in dict.fromkeys(questions) if text not in probe.clean]
    for sigma in dict.fromkeys(probe.sigma for probe, _ in new):
        probes, texts = zip(*((probe, text) for probe, text in new if probe.sigma == sigma), strict=True)
        answers = probes[0].predictor.predict(texts, [probe.latent for probe in probes], sigma)
        for probe, text, answer in zip(probes, texts, answers, strict=True):
            probe.learn(text, answer)
