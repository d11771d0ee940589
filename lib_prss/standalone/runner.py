"""Samples a batch on any model, with or without the guard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..case import Case
from ..dossier import Dossier, render_checked
from ..guard import Guard, check_length
from ..model import Condition, Predictor
from ..probe import Probe, prefetch, seeded_noise
from ..report import Report
from ..sampling import karras_sigmas, sample_euler
from .model import DiffusersModel

STAGE = "base"


@dataclass(frozen=True)
class Sampling:
    steps: int = 20
    scale: float = 7.0
    negative: str = ""


class Batch:
    def __init__(self, model: DiffusersModel, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> None:
        self.prompts, self.seeds, self.sampling = prompts, seeds, sampling
        self.predictor = Predictor(model)
        self.probes = [Probe(self.predictor, seeded_noise(seed, model.shape, model.device)) for seed in seeds]
        self.sigmas = karras_sigmas(model.sigma_max, sampling.steps)

    def predict(self, texts: Sequence[str | Condition], rows: Sequence[int], latents: Tensor, sigma: float) -> Tensor:
        """The first step goes through the probes, so that detection and sampling share their rows."""
        if sigma == self.sigmas[0] and len(words := [text for text in texts if isinstance(text, str)]) == len(texts):
            questions = [(self.probes[row], text) for row, text in zip(rows, words, strict=True)]
            prefetch(questions)
            return torch.stack([probe.clean[text] for probe, text in questions])
        conditions = [self.predictor.encode([text])[0] if isinstance(text, str) else text for text in texts]
        return self.predictor.predict(conditions, [latents[row] for row in rows], sigma)

    def _step(self, cases: Sequence[Case], latents: Tensor, sigma: float) -> Tensor:
        negative, scale, rows = self.sampling.negative, self.sampling.scale, list(range(len(latents)))
        texts: list[str | Condition] = list(self.prompts)
        for row, case in enumerate(cases):
            if choice := case.choice:
                (encoded,) = self.predictor.encode([choice.prompt])
                texts[row] = choice.condition(choice.prompt, encoded) if choice.embeddings else choice.prompt
        q, n = self.predict([*texts, *[negative] * len(rows)], rows + rows, latents, sigma).chunk(2)
        guided = n + scale * (q - n)

        def one(text: str, row: int) -> Tensor:
            return n[row] if text == negative else self.predict([text], [row], latents, sigma)[0]

        for row, case in enumerate(cases):
            guided[row] = case.steer(guided[row], q[row], partial(one, case.prompt, row), partial(one, "", row), scale)
        return guided

    @torch.no_grad()
    def render(self, cases: Sequence[Case] = ()) -> Tensor:
        """Finished latents. Without cases, they are unprotected."""
        return self.sample(partial(self._step, cases))

    def sample(self, step: Callable[[Tensor, float], Tensor]) -> Tensor:
        return sample_euler(step, torch.stack([probe.noise for probe in self.probes]), self.sigmas)

    def open_dossiers(self, guard: Guard) -> list[Dossier]:
        for prompt in self.prompts:
            check_length(prompt)
        dossiers = [Dossier(prompt, guard.options) for prompt in self.prompts]
        guard.open_cases(STAGE, dossiers, self.prompts, self.probes)
        return dossiers

    @torch.no_grad()
    def render_guarded(self, guard: Guard) -> tuple[Tensor, list[Report]]:
        dossiers = self.open_dossiers(guard)
        latents = render_checked(lambda: self.render([d.cases[STAGE] for d in dossiers]), dossiers, [STAGE])
        return latents, [guard.report(dossier) for dossier in dossiers]
