"""Prompt engineering (PE) of Wen et al. (2024): gradient steps on the embedding until the signal is low."""

import torch
from torch import Tensor

from .detection import Detector
from .errors import Refused
from .model import Condition

STEPS = 10
LEARNING_RATE = 0.05
NO_GRADIENTS = "PRSS's pe methods need gradients, which this host's U-Net does not give. Use another method."


def optimise_embedding(detector: Detector, text: str, rate: float = LEARNING_RATE) -> tuple[Tensor, float]:
    """The changed embedding and its score."""
    (original,) = detector.probe.predictor.encode([text])
    try:
        # Tensors from inference mode, in which the forks sample, can take part in gradients only as copies.
        with torch.inference_mode(False), torch.enable_grad():
            return _descend(detector, {key: values.clone() for key, values in original.items()}, rate)
    except RuntimeError as error:
        if "inference" in str(error).lower():
            raise Refused(NO_GRADIENTS) from error
        raise


def _descend(detector: Detector, original: Condition, rate: float) -> tuple[Tensor, float]:
    probe = detector.probe
    start, rest = original["crossattn"].float().split([1, len(original["crossattn"]) - 1])
    rest = rest.clone().requires_grad_()
    optimiser = torch.optim.AdamW([rest], lr=rate)
    for step in range(STEPS + 1):
        embedding = torch.cat([start, rest]).to(original["crossattn"].dtype)
        condition = {**original, "crossattn": embedding}
        clean = probe.model.predict([condition], probe.latent[None].clone(), probe.model.sigma_max)
        score = detector.score(clean[0] - probe.clean[""])
        if score <= detector.threshold or step == STEPS:
            break
        if not score.requires_grad:
            raise Refused(NO_GRADIENTS)
        (rest.grad,) = torch.autograd.grad(score, rest)
        optimiser.step()
    return embedding.detach(), float(score.detach())
