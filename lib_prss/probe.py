"""The first denoising step on one noise, asked about any text."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .errors import PrssError
from .model import Predictor


def seeded_noise(seed: int, shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed)).to(device)


class Probe:
    def __init__(self, predictor: Predictor, noise: Tensor) -> None:
        self.predictor, self.model, self.noise = predictor, predictor.model, noise
        self.latent = noise.float() * self.model.sigma_max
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
    if not new:
        return
    predictor = new[0][0].predictor
    conditions = predictor.encode([text for _, text in new])
    answers = predictor.predict(conditions, [probe.latent for probe, _ in new], predictor.model.sigma_max)
    for (probe, text), answer in zip(new, answers, strict=True):
        probe.learn(text, answer)
