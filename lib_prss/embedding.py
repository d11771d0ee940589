"""Prompt engineering (PE) of Wen et al. (2024): gradient steps on the embedding until the signal is low."""

import torch
from torch import Tensor

from .detection import Detector
from .errors import Refused

STEPS = 10
LEARNING_RATE = 0.05


def optimise_embedding(detector: Detector, text: str, rate: float = LEARNING_RATE) -> tuple[Tensor, float]:
    """The changed embedding and its score."""
    probe = detector.probe
    (original,) = probe.predictor.encode([text])
    start, rest = original["crossattn"].float().split([1, len(original["crossattn"]) - 1])
    rest = rest.clone().requires_grad_()
    optimiser = torch.optim.AdamW([rest], lr=rate)
    for step in range(STEPS + 1):
        with torch.enable_grad():
            embedding = torch.cat([start, rest]).to(original["crossattn"].dtype)
            clean = probe.model.predict(
                [{**original, "crossattn": embedding}], probe.latent[None], probe.model.sigma_max
            )
            score = detector.score(clean[0] - probe.clean[""])
            if score <= detector.threshold or step == STEPS:
                break
            if not score.requires_grad:
                raise Refused("PRSS's pe methods need gradients, which this U-Net does not give.")
            (rest.grad,) = torch.autograd.grad(score, rest)
        optimiser.step()
    return embedding.detach(), float(score.detach())
