"""One job's way from prompts to cases: calibrate, detect, search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from .calibration import FIRST_SEED, Calibration, CalibrationStore, calibration_shape
from .case import Case
from .detection import Detector, views
from .dossier import Dossier
from .embedding import LEARNING_RATE, optimise_embedding
from .errors import Refused
from .model import Predictor
from .options import MAX_PROMPT_LENGTH, Options
from .probe import Probe, prefetch, seeded_noise
from .proposals import Memory, Proposer
from .report import Report
from .rewriters import Passage, Rewriter
from .rewriters.edits import EditsRewriter
from .rewriters.syntax import Prompt
from .search import Candidate, Shortlist, draw_up, fits, search
from .signals import detail_score

MOST_READINGS = 64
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

    def open_cases(
        self, stage: str, dossiers: Sequence[Dossier], prompts: Sequence[str], probes: Sequence[Probe]
    ) -> None:
        """Judges each image's prompt under the probes' model, and picks an alternative for those flagged."""
        signal, model = self.options.signal, probes[0].model
        if any(len(model.readings(prompt)) > MOST_READINGS for prompt in prompts):
            raise Refused(f"PRSS checks up to {MOST_READINGS} texts a prompt. AND and [...] make more of this one.")
        threshold = self.threshold(probes[0])
        network_trace = self._network_trace(probes[0]) if model.networks else None
        pairs = list(zip(prompts, probes, strict=True))
        prefetch((probe, text) for prompt, probe in pairs for text in ["", *views(model, prompt, signal)])
        for dossier, (prompt, probe) in zip(dossiers, pairs, strict=True):
            case = Case(stage, prompt, Detector(probe, prompt, signal, threshold), self.options.method)
            case.network_trace = network_trace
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
        return self.report(dossier)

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

    def _network_trace(self, probe: Probe) -> Tensor | None:
        """An overfitted LoRA bends the empty prompt too, which hides it from `p - u`. The bare checkpoint shows it."""
        model, calibration = probe.model, self._calibration(probe, "auto")

        def bend() -> Tensor:
            fixed = Probe(probe.predictor, seeded_noise(FIRST_SEED, calibration.blank.shape, model.device))
            prefetch([(fixed, "")])
            return fixed.clean[""].cpu() - calibration.blank

        gap = self.memory.recall((model.identity, model.networks, calibration.blank.shape), bend)
        return gap if detail_score(gap) > calibration.threshold(self.options.false_alarms) else None

    def _candidates(self, case: Case, dossier: Dossier) -> Iterator[Candidate]:
        if self.options.method.startswith("pe"):
            yield self._engineered(case)
            return
        predictor = case.probe.predictor
        # A pasted alternative, or the one from an earlier stage, keeps the picture the same if it is still good.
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
        """Drawn up on a fixed noise, so that it serves every seed and size, and no image depends on the jobs before it."""
        model, options, shape = case.probe.model, self.options, calibration_shape(case.probe.noise.shape)
        screen = options.method == "auto"

        def propose(passage: Passage) -> list[str]:
            return self.proposer.propose(passage, screen) if rewrite else []

        def compute() -> Shortlist:
            self._progress("looking for the words that bring up a memorized picture")
            probe = Probe(Predictor(model), seeded_noise(FIRST_SEED, shape, model.device))
            detector = Detector(probe, case.prompt, options.signal, case.threshold)
            return draw_up(detector, case.prompt, propose, screen)

        setting = (model.identity, model.networks, shape, options.signal, case.threshold, options.candidates, screen)
        failed_before = self.proposer.failure is not None
        rewriter = EditsRewriter() if failed_before else self.rewriter
        key = (*setting, case.prompt, *model.readings(case.prompt), rewriter if rewrite else None)
        shortlist = self.memory.recall(key, compute)
        if self.proposer.failure and not failed_before:
            del self.memory.entries[key]  # the next job asks the rewriter again
        return shortlist

    def _engineered(self, case: Case) -> Candidate:
        self._progress("changing the prompt's embedding")
        readings = case.probe.model.readings(case.prompt)
        results = {text: optimise_embedding(case.detector, text, self.pe_rate) for text in readings}
        score = max(score for _, score in results.values())
        return Candidate(case.prompt, score, score <= case.threshold, {text: c for text, (c, _) in results.items()})
