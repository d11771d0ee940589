"""One job's way from prompts to cases: calibrate, detect, search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .calibration import Calibration, CalibrationStore, calibration_probe, calibration_shape
from .case import Case
from .detection import NO_EFFECT, Detector, NetworkEffect, views
from .dossier import NETWORK_COPIES, Dossier
from .embedding import LEARNING_RATE, optimise_embedding
from .errors import Refused
from .networks import bends, network_effect
from .options import MAX_PROMPT_LENGTH, Options
from .probe import Probe, prefetch
from .proposals import Memory, Proposer
from .report import Report, Verdict
from .rewriters import Passage, Rewriter
from .rewriters.edits import EditsRewriter
from .search import Candidate, Shortlist, draw_up, fits, search
from .text.syntax import Prompt

ROUNDING_ERROR = 1e-4


def check_length(prompt: str) -> None:
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise Refused(f"PRSS checks prompts of up to {MAX_PROMPT_LENGTH:,} characters. This one has {len(prompt):,}.")


@dataclass
class Guard:
    options: Options
    calibrations: CalibrationStore
    rewriter: Rewriter = field(default_factory=EditsRewriter)
    # What was found on a model, and what a rewriter answered.
    memory: Memory = field(default_factory=Memory)
    replies: Memory = field(default_factory=Memory)
    show_progress: Callable[[str], None] = lambda _: None
    check_cancelled: Callable[[], None] = lambda: None
    pe_rate: float = LEARNING_RATE

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.rewriter, self.options.candidates, self.replies, self.check_cancelled)

    def detectors(self, prompts: Sequence[str], probes: Sequence[Probe]) -> list[Detector]:
        """One for each prompt, on a probe that can settle it. The first steps are made in shared batches."""
        signal = self.options.signal
        # First, so that a prompt with too many readings is refused before any calibration.
        texts = [["", *views(probes[0].model, prompt, signal)] for prompt in prompts]
        threshold, effect = self.threshold(probes[0]), self._network_effect(probes[0])

        def on(chosen: Sequence[Probe]) -> list[Detector]:
            prefetch((probe, text) for probe, asked in zip(chosen, texts, strict=True) for text in asked)
            pairs = zip(chosen, prompts, strict=True)
            return [Detector(probe, prompt, signal, threshold, effect) for probe, prompt in pairs]

        detectors = on(probes)
        settling = list(map(Detector.settling_probe, detectors, prompts))
        return detectors if settling == list(probes) else on(settling)

    def open_cases(
        self, stage: str, dossiers: Sequence[Dossier], prompts: Sequence[str], probes: Sequence[Probe]
    ) -> None:
        """Judges each image's prompt under the probes' model, and picks an alternative for those flagged."""
        for dossier, prompt, detector in zip(dossiers, prompts, self.detectors(prompts, probes), strict=True):
            case = Case(stage, prompt, detector, self.options.method)
            if case.flagged and self.options.on_risk == "protect" and not dossier.withheld_because:
                case.waiting = self._candidates(case, dossier)
                case.advance()
            if case.flagged and not case.triggers and not self.options.method.startswith("pe"):
                case.triggers = self._shortlist(case, rewrite=False).triggers
            dossier.add(case)
        self.show_progress("")

    def check(self, probe: Probe, prompt: str) -> Report:
        """Detection and search with no image. Here "protected" means that an alternative is ready."""
        check_length(prompt)
        dossier = Dossier(prompt, self.options)
        self.open_cases("base", [dossier], [prompt], [probe])
        report = self.report(dossier)
        if dossier.cases["base"].network_trace is not None:
            verdict: Verdict = "flagged" if self.options.delivers_copies else "withheld"
            return replace(report, verdict=verdict, note=NETWORK_COPIES)
        return report

    def report(self, dossier: Dossier) -> Report:
        return dossier.report(self.proposer.failure)

    def threshold(self, probe: Probe) -> float:
        signal, false_alarms = self.options.signal, self.options.false_alarms
        return self.options.threshold or max(self._calibration(probe, signal).threshold(false_alarms), ROUNDING_ERROR)

    def _progress(self, message: str) -> None:
        self.check_cancelled()
        self.show_progress(message)

    def _calibration(self, probe: Probe, signal: str) -> Calibration:
        return self.calibrations.get(probe.model, probe.noise.shape, signal, self._progress)

    def _network_effect(self, probe: Probe) -> NetworkEffect:
        if not (model := probe.model).networks:
            return NO_EFFECT
        calibration = self._calibration(probe, "auto")
        key = (model.identity, model.networks, calibration.blanks.shape)
        gaps = self.memory.recall(key, lambda: bends(model, calibration))
        return network_effect(gaps, calibration.threshold(self.options.false_alarms))

    def _candidates(self, case: Case, dossier: Dossier) -> Iterator[Candidate]:
        if self.options.method.startswith("pe"):
            yield self._engineered(case)
            return
        predictor = case.probe.predictor
        # A pasted alternative, or the one from an earlier stage, keeps the picture the same. If unsafe, it is anchored.
        earlier = [c.choice.prompt for c in dossier.cases.values() if c.choice and c.prompt == case.prompt]
        known = dict.fromkeys([*self._pasted(case), *earlier])
        yield from (case.judge(prompt) for prompt in known if fits(predictor, case.prompt, prompt))

        def judge(prompt: str) -> Candidate:
            self._progress(f"trying alternative {len(case.trials) + 1}")
            return case.judge(prompt)

        shortlist = self._shortlist(case)
        case.triggers = shortlist.triggers
        yield from search((p for p in shortlist.prompts if p not in known and fits(predictor, case.prompt, p)), judge)

    def _pasted(self, case: Case) -> list[str]:
        if case.source not in self.options.replay:
            return []
        prompt, pasted = (
            Prompt(text, case.probe.model.names) for text in (case.prompt, self.options.replay[case.source])
        )
        if pasted.syntax == prompt.syntax:
            return [pasted.text]
        # The user changed a weight or a LoRA after pasting. Theirs is the syntax that counts.
        reworded = prompt.reword(prompt.whole, pasted.plain())
        return [reworded.text] if reworded else []

    def _shortlist(self, case: Case, rewrite: bool = True) -> Shortlist:
        """Drawn up on a fixed noise, so that it serves every seed, and no image depends on the jobs before it."""
        model, options, shape = case.probe.model, self.options, calibration_shape(case.probe.noise.shape)
        screen = options.method == "auto"

        def propose(passage: Passage) -> list[str]:
            return self.proposer.propose(passage, screen) if rewrite else []

        def compute() -> Shortlist:
            self._progress("looking for the words that bring up a memorized picture")
            probe = calibration_probe(model, shape)
            detector = Detector(probe, case.prompt, options.signal, case.threshold, case.detector.effect)
            return draw_up(detector, case.prompt, propose, screen)

        setting = (model.identity, model.networks, shape, options.signal, case.threshold, options.candidates, screen)
        failed_before = self.proposer.failure is not None
        rewriter = EditsRewriter() if failed_before else self.rewriter
        key = (*setting, case.prompt, *model.readings(case.prompt), rewriter if rewrite else None)
        shortlist = self.memory.recall(key, compute)
        if self.proposer.failure and not failed_before:
            self.memory.forget(key)  # the next job asks the rewriter again
        return shortlist

    def _engineered(self, case: Case) -> Candidate:
        self._progress("changing the prompt's embedding")
        readings = case.probe.model.readings(case.prompt)
        results = {text: optimise_embedding(case.detector, text, self.pe_rate) for text in readings}
        score = max(score for _, score in results.values())
        return Candidate(case.prompt, score, score <= case.threshold, {text: c for text, (c, _) in results.items()})
