"""One image's prompt under one model: what was detected, and what is sampled in its place."""

import hashlib
from collections.abc import Callable, Iterator

from torch import Tensor

from .detection import Detector
from .guidance import Anchoring, reanchor, reanchor_by_degrees
from .report import Alternative, Trial
from .search import Candidate, is_safe
from .signals import magnitude
from .text.syntax import Prompt, words_of


class Case:
    def __init__(self, stage: str, prompt: str, detector: Detector, method: str) -> None:
        self.stage, self.prompt, self.detector, self.method = stage, prompt, detector, method
        self.probe, self.threshold = detector.probe, detector.threshold
        findings = detector.findings(prompt)
        self.score = findings[0].score
        self.traces = [found.gap for found in findings if found.score > self.threshold]
        self.flagged = bool(self.traces)
        self.magnitude = float(magnitude(self.probe.gaps(self.probe.model.readings(prompt))[0], self.probe.sigma))
        self.network_trace = detector.effect.trace
        self.triggers: tuple[str, ...] = ()
        self.trials: list[Trial] = []
        self.choice: Candidate | None = None
        self.waiting: Iterator[Candidate] = iter(())

    @property
    def source(self) -> str:
        """Ties a stored alternative to the words that it stood in for."""
        words = words_of(Prompt(self.prompt).plain())
        return hashlib.sha256(" ".join([self.stage, *words]).encode()).hexdigest()[:10]

    def judge(self, prompt: str) -> Candidate:
        findings = self.detector.findings(prompt)
        safe = is_safe(findings, self.threshold, self.traces if self.method == "auto" else [])
        self.trials.append(Trial(prompt, findings[0].score, safe))
        return Candidate(prompt, findings[0].score, safe)

    def advance(self) -> None:
        """Moves on to the next candidate. With none left, there is no choice."""
        self.choice = next(self.waiting, None)
        if self.choice and not self.choice.safe and not self.choice.embeddings:
            # It may bring up a picture of its own.
            self.traces += [f.gap for f in self.detector.findings(self.choice.prompt) if f.score > self.threshold]

    @property
    def anchoring(self) -> Anchoring:
        if self.choice is None or self.method in ("search", "pe"):
            return "none"
        if self.method == "auto":
            return "none" if self.choice.safe else "graded"
        return "full"

    def steer(
        self, guided: Tensor, q: Tensor, p: Callable[[], Tensor], u: Callable[[], Tensor], scale: float, unit: float = 1
    ) -> Tensor:
        """One step's prediction. `guided` is plain guidance on `q`; `unit` scales a gap to clean latents."""
        if self.anchoring == "full":
            return reanchor(p(), q, scale)
        if self.anchoring == "graded":
            return reanchor_by_degrees(
                guided, q, u(), p, scale, lambda g: self.detector.score(unit * g.float()), self.threshold
            )
        return guided

    @property
    def alternative(self) -> Alternative | None:
        if self.choice is None:
            return None
        return Alternative(self.stage, self.choice.prompt, self.choice.score, self.anchoring != "none", self.source)
