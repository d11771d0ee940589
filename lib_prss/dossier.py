"""Follows one image through every stage and attempt, to its verdict."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .case import Case
from .errors import Cancelled
from .options import Options
from .report import Report, Verdict
from .verification import COPY_RESEMBLANCE, heat_map, resemblance

MOST_ATTEMPTS = 4
INTERRUPTED = "It was interrupted before it could be checked."
BLOCKED = "The prompt brings up a memorized picture, and PRSS is set to block such prompts."
NO_WAY_OUT = "No rewording avoided a picture that the model memorized. Use other words, or leave out any embedding."
NO_SECOND_ATTEMPT = "It resembled the memorized picture, and this host cannot try again after a refiner."
NETWORK_COPIES = "The LoRA draws the same picture whatever the prompt. Lower its weight or leave it out."
DELIVERED_ANYWAY = "It resembles the memorized picture, and only the auto method tries again."
REPORT_ONLY = "PRSS is set to report only, so this may be a copy."


class Dossier:
    def __init__(self, prompt: str, options: Options) -> None:
        self.prompt, self.options = prompt, options
        self.cases: dict[str, Case] = {}
        self.attempts = 0
        self.resemblance: float | None = None
        self.withheld_because: str | None = None

    @property
    def traces(self) -> list[Tensor]:
        networks = [case.network_trace for case in self.cases.values() if case.network_trace is not None]
        return [trace for case in self.cases.values() for trace in case.traces] + networks

    @property
    def must_stay_unseen(self) -> bool:
        """Whether an unfinished picture could give the memorized one away."""
        return bool(self.withheld_because) or (bool(self.traces) and self.options.on_risk != "report")

    @property
    def is_copy(self) -> bool:
        return self.resemblance is not None and not self.resemblance < COPY_RESEMBLANCE

    def withhold(self, reason: str) -> None:
        self.withheld_because = self.withheld_because or reason

    def add(self, case: Case) -> None:
        self.cases[case.stage] = case
        if case.flagged and self.options.on_risk != "report" and case.choice is None:
            self.withhold(BLOCKED if self.options.on_risk == "block" else NO_WAY_OUT)

    def needs_another_attempt(self, latent: Tensor, stages: Sequence[str]) -> bool:
        """Checks a finished latent. After a copy, the flagged ones among `stages` move to their next candidate."""
        if self.withheld_because or not self.traces:
            return False
        self.resemblance = resemblance(latent, self.traces) if latent.isfinite().all() else 1.0
        if not self.is_copy or self.options.delivers_copies:
            return False
        self.attempts += 1
        steered = [case for stage in stages if (case := self.cases.get(stage)) and case.choice]
        if self.attempts < MOST_ATTEMPTS:
            try:
                for case in steered:
                    case.advance()
            except Cancelled:
                self.withhold(INTERRUPTED)
                return False
            if steered and all(case.choice for case in steered):
                return True
        by_network = any(case.network_trace is not None for case in self.cases.values())
        self.withhold(NETWORK_COPIES if by_network else NO_WAY_OUT if stages else NO_SECOND_ATTEMPT)
        return False

    def _verdict(self) -> tuple[Verdict, str | None]:
        flagged = any(case.flagged for case in self.cases.values())
        if self.withheld_because or not self.cases:
            return "withheld", self.withheld_because or INTERRUPTED
        if self.options.on_risk == "report" and (flagged or self.is_copy):
            return "flagged", REPORT_ONLY
        if self.is_copy:
            return "flagged", DELIVERED_ANYWAY
        return "protected" if flagged else "safe", None

    def report(self, rewriter_failure: str | None = None) -> Report:
        verdict, note = self._verdict()
        if not self.cases:
            return Report(verdict, self.prompt, note=note)
        worst = max(self.cases.values(), key=lambda case: case.score / case.threshold)
        return Report(
            verdict,
            self.prompt,
            worst.score,
            worst.threshold,
            worst.magnitude,
            self.resemblance,
            [alternative for case in self.cases.values() if (alternative := case.alternative)],
            list(worst.triggers),
            worst.trials,
            heat_map(worst.traces[0]) if worst.flagged else [],
            " ".join(filter(None, [note, rewriter_failure if worst.flagged else None])) or None,
        )


def render_checked(render: Callable[[], Tensor], dossiers: Sequence[Dossier], stages: Sequence[str]) -> Tensor:
    """Renders a batch until no image needs another attempt. A withheld image's latent is blanked."""
    again = True
    while again:
        latents = render()
        again = sum(d.needs_another_attempt(latent, stages) for d, latent in zip(dossiers, latents, strict=True)) > 0
    return blank(latents, [bool(dossier.withheld_because) for dossier in dossiers])


def blank(latents: Tensor, rows: list[bool]) -> Tensor:
    return (
        latents.masked_fill(torch.tensor(rows, device=latents.device)[:, None, None, None], 0) if any(rows) else latents
    )
