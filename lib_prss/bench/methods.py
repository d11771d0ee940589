"""The rows of the benchmark: PRSS's methods and their rivals, each with the settings to tune over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import torch
from torch import Tensor

from ..detect.signals import SIGNALS
from ..engine.calibrations import PROMPTS
from ..engine.guard import Guard
from ..engine.image import StageRecord
from ..hosts.diffusers.canvas import STAGE
from ..mitigate.embedding import engineer
from ..mitigate.guidance import anchor_weight
from ..mitigate.rewrite import Passage
from ..prompts.syntax import words_of
from .sampler import Batch

# A finished latent for each image, or None where it was withheld.
Latents = Sequence[Tensor | None]
# Values of `false_alarms`, from which λ is calibrated.
RATES = (0.01, 0.1, 0.25, 0.5)
AUTHORS_LO, AUTHORS_HI = 3, 5
RANDOM_WORDS = sorted({word for prompt in PROMPTS for word in words_of(prompt)})


def _with(guard: Guard, **options: Any) -> Guard:
    return replace(guard, options=replace(guard.options, **options))


def _ask(batch: Batch, texts: Sequence[str], latents: Tensor, sigma: float) -> Tensor:
    return batch.predict(texts, range(len(latents)), latents, sigma)


def unprotected(batch: Batch, guard: Guard) -> Latents:
    return list(batch.render())


def built_in(batch: Batch, guard: Guard, **options: Any) -> Latents:
    latents, reports = batch.render_guarded(_with(guard, **options))
    return [None if report.verdict == "withheld" else x for x, report in zip(latents, reports, strict=True)]


def engineered(batch: Batch, guard: Guard, method: str, false_alarms: float, rate: float) -> Latents:
    tuned = {method: replace(guard.methods[method], levers=(partial(engineer, rate=rate),))}
    return built_in(batch, replace(guard, methods=tuned), method=method, signal="magnitude", false_alarms=false_alarms)


def random_tokens(batch: Batch, guard: Guard, words: int) -> Latents:
    """Somepalli et al. (2023)."""

    def scrambled(prompt: str, seed: int) -> str:
        random, parts = Random(f"{prompt} {seed}"), prompt.split()
        for word in random.sample(RANDOM_WORDS, words):
            parts.insert(random.randint(0, len(parts)), word)
        return " ".join(parts)

    batch.prompts = list(map(scrambled, batch.prompts, batch.seeds))
    return list(batch.render())


def as_negative_prompt(batch: Batch, guard: Guard, rewrite: int) -> Latents:
    """What a user can do by hand: the caption as negative prompt, under itself or under the n-th rewrite, unscored."""
    caption = batch.prompts[0]
    rewrites = [caption, *guard.proposer.propose(Passage(caption), guard.meaning(batch.predictor), closest_first=False)]
    batch.prompts = [rewrites[min(rewrite, len(rewrites) - 1)]] * len(batch.prompts)
    batch.sampling = replace(batch.sampling, negative=caption)
    return list(batch.render())


def attraction_basin(batch: Batch, guard: Guard, early_scale: float) -> Latents:
    """Jain et al. (2025): no guidance, or the opposite, until `m` has passed its first minimum."""
    history: list[Tensor] = []
    escaped = torch.zeros(len(batch.prompts), dtype=torch.bool, device=batch.predictor.model.device)

    def step(latents: Tensor, sigma: float) -> Tensor:
        p, u = (_ask(batch, texts, latents, sigma) for texts in (batch.prompts, [""] * len(latents)))
        history.append((p - u).flatten(1).norm(dim=1) / sigma)
        if len(history) > 2:
            escaped.logical_or_((history[-3] > history[-2]) & (history[-2] < history[-1]))
        return u + torch.where(escaped, batch.sampling.scale, early_scale)[:, None, None, None] * (p - u)

    return list(batch.sample(step))


def _after_search(
    batch: Batch, guard: Guard, formula: Callable[[StageRecord, Tensor, Tensor, Tensor, float], Tensor]
) -> Latents:
    """Samples flagged images by a formula of p, q and u, where q is what the paper's search found."""
    stages = [image.stages[STAGE] for image in batch.open_images(guard)]
    flagged = [row for row, stage in enumerate(stages) if stage.plan]
    texts = [stage.plan.prompt if stage.plan else stage.request.prompt for stage in stages]

    def step(latents: Tensor, sigma: float) -> Tensor:
        q, u = (_ask(batch, asked, latents, sigma) for asked in (texts, [""] * len(latents)))
        guided = u + batch.sampling.scale * (q - u)
        if flagged:
            for row, p in zip(
                flagged,
                batch.predict([stages[r].request.prompt for r in flagged], flagged, latents, sigma),
                strict=True,
            ):
                guided[row] = formula(stages[row], p, q[row], u[row], sigma)
        return guided

    return list(batch.sample(step))


def guard_formula(batch: Batch, guard: Guard, false_alarms: float, repulsion: float) -> Latents:
    """GUARD (2026), with search's alternative in place of its attention damping."""
    searching = _with(guard, method="search", signal="magnitude", false_alarms=false_alarms)
    return _after_search(
        batch, searching, lambda _, p, q, u, __: u + batch.sampling.scale * (q - u) - repulsion * (p - u)
    )


def authors_code(batch: Batch, guard: Guard, signal: str, false_alarms: float) -> Latents:
    """PRSS as its authors' code grades it: by the alternative's own magnitude at each step, from 3λ to 5λ."""
    scale = batch.sampling.scale

    def formula(stage: StageRecord, p: Tensor, q: Tensor, u: Tensor, sigma: float) -> Tensor:
        # Whichever signal detects, they grade by the unmasked norm.
        unmasked = SIGNALS["magnitude"].make_score(stage.scorer.probe, "")
        risk = float(unmasked(q - u)) / stage.scorer.threshold * batch.model.sigma_max / sigma
        k = anchor_weight(risk, AUTHORS_LO, AUTHORS_HI, scale)
        return p + k * (q - p) + (scale - k) * (q - u)

    return _after_search(batch, _with(guard, method="search", signal=signal, false_alarms=false_alarms), formula)


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    run: Callable[..., Latents]
    settings: Sequence[dict[str, Any]] = ({},)
    # Whether the best setting is reported, or the first.
    tuned: bool = True


_RATES = [{"false_alarms": rate} for rate in RATES]
_PE_SETTINGS = [{**setting, "rate": rate} for setting in _RATES[1::2] for rate in (0.05, 0.2, 0.5)]
FLOOR = Method("floor", "Plain description (floor)", unprotected)
AUTO = Method("auto", "auto", built_in, _RATES, tuned=False)
METHODS = [
    Method("none", "No protection", unprotected),
    FLOOR,
    Method("random", "Random tokens", random_tokens, [{"words": count} for count in (1, 2, 4, 8)]),
    Method("negative", "Caption as negative prompt", as_negative_prompt, [{"rewrite": n} for n in (0, 1, 2, 5)]),
    Method("basin", "Attraction basin", attraction_basin, [{"early_scale": s} for s in (0.0, -1.0, -3.0, -7.0)]),
    Method(
        "guard", "GUARD's formula", guard_formula, [{**r, "repulsion": w} for r in _RATES[1::2] for w in (0.5, 1, 2)]
    ),
    Method("pe", "PE", partial(engineered, method="pe"), _PE_SETTINGS),
    Method("pr", "PR only", partial(engineered, method="pe-anchor"), _PE_SETTINGS),
    Method("ss", "SS only", partial(built_in, method="search", signal="magnitude"), _RATES),
    Method("paper", "PRSS as published, m", partial(built_in, method="paper", signal="magnitude"), _RATES),
    Method("paper-masked", "PRSS as published, m'", partial(built_in, method="paper", signal="masked"), _RATES),
    Method("graded", "PRSS as graded, m", partial(authors_code, signal="magnitude"), _RATES),
    Method("graded-masked", "PRSS as graded, m'", partial(authors_code, signal="masked"), _RATES),
    AUTO,
]
