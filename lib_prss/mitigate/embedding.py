"""Prompt engineering (PE) of Wen et al. (2024): gradient steps on the embedding until the signal is low."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..detect.scoring import Scorer
from ..errors import Refused
from ..model.batching import Predictor
from ..model.protocol import Condition
from .plan import Plan, Problem

STEPS = 10
LEARNING_RATE = 0.05
NO_GRADIENTS = "PRSS's pe methods need gradients, which this host's U-Net does not give. Use another method."


@dataclass(frozen=True, eq=False)
class Engineered:
    text: str
    embedding: Tensor
    score: float

    def condition(self, predictor: Predictor) -> Condition:
        return {**predictor.encode([self.text])[0], "crossattn": self.embedding}


def optimise_embedding(scorer: Scorer, text: str, rate: float = LEARNING_RATE) -> Engineered:
    scorer.gaps([text])
    (original,) = scorer.probe.predictor.encode([text])
    try:
        # Tensors from inference mode, in which the forks sample, can take part in gradients only as copies.
        with torch.inference_mode(False), torch.enable_grad():
            return Engineered(text, *_descend(scorer, {key: values.clone() for key, values in original.items()}, rate))
    except RuntimeError as error:
        if "inference" in str(error).lower():
            raise Refused(NO_GRADIENTS) from error
        raise


def _descend(scorer: Scorer, original: Condition, rate: float) -> tuple[Tensor, float]:
    probe = scorer.probe
    start, rest = original["crossattn"].float().split([1, len(original["crossattn"]) - 1])
    rest = rest.clone().requires_grad_()
    optimiser = torch.optim.AdamW([rest], lr=rate)
    for step in range(STEPS + 1):
        embedding = torch.cat([start, rest]).to(original["crossattn"].dtype)
        clean = probe.model.predict([{**original, "crossattn": embedding}], probe.latent[None].clone(), probe.sigma)
        score = scorer.score(clean[0] - probe.clean[""])
        if score <= scorer.threshold or step == STEPS:
            break
        if not score.requires_grad:
            raise Refused(NO_GRADIENTS)
        (rest.grad,) = torch.autograd.grad(score, rest)
        optimiser.step()
    return embedding.detach(), float(score.detach())


def engineer(problem: Problem, rate: float = LEARNING_RATE) -> Iterator[Plan]:
    problem.progress("changing the prompt's embedding")
    readings = dict.fromkeys(problem.model.readings(problem.request.prompt))
    embeddings = {text: optimise_embedding(problem.scorer, text, rate) for text in readings}
    score = max(found.score for found in embeddings.values())
    yield replace(problem.current, embeddings=embeddings, score=score, safe=score <= problem.scorer.threshold)
