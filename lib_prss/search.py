"""Semantic search: among prompts of the same meaning, one that does not bring up the memorized picture."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from torch import Tensor

from .detection import Detector, Finding
from .model import Condition, Predictor, length
from .rewriters import Passage
from .text.syntax import Prompt
from .triggers import blame, locate
from .verification import SAME_PICTURE, resemblance

MOST_PASSAGES = 4


@dataclass(frozen=True, eq=False)
class Candidate:
    prompt: str
    score: float
    safe: bool
    # Text embeddings that stand in for the prompt's readings.
    embeddings: dict[str, Tensor] = field(default_factory=dict)

    def condition(self, text: str, encoded: Condition) -> Condition:
        return {**encoded, "crossattn": self.embeddings.get(text, encoded["crossattn"])}


@dataclass(frozen=True)
class Shortlist:
    prompts: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()


def search(prompts: Iterable[str], judge: Callable[[str], Candidate]) -> Iterator[Candidate]:
    """Each safe candidate as soon as it is scored, and then the others from the lowest score up."""
    risky = []
    for candidate in map(judge, prompts):
        if candidate.safe:
            yield candidate
        else:
            risky.append(candidate)
    yield from sorted(risky, key=lambda candidate: candidate.score)


def is_safe(findings: list[Finding], threshold: float, traces: list[Tensor]) -> bool:
    """Under the threshold, and not a faint version of a picture that is known to be memorized."""
    return all(f.score <= threshold and resemblance(f.gap, traces) < SAME_PICTURE for f in findings)


def fits(predictor: Predictor, original: str, alternative: str) -> bool:
    """A longer condition would make the host pad, and so change, the other images of a batch."""
    before, after = (predictor.encode(predictor.model.readings(prompt)) for prompt in (original, alternative))
    return max(map(length, after)) <= max(map(length, before))


def draw_up(detector: Detector, text: str, propose: Callable[[Passage], list[str]], screen: bool) -> Shortlist:
    """Whole-prompt candidates. With `screen`, they start at the first that is safe on the detector's noise."""
    prompt, threshold = Prompt(text, detector.probe.model.names), detector.threshold
    triggers: list[str] = []
    candidates: list[Prompt] = []
    for _ in range(MOST_PASSAGES if prompt.clauses() else 0):
        findings = detector.findings(prompt.text)
        span = locate(detector, prompt, findings)
        passage = blame(detector, prompt.plain(span))
        triggers += passage.triggers
        reworded = {words: new for words in propose(passage) if (new := prompt.reword(span, words))}
        candidates = list(reworded.values()) or candidates
        if not screen:
            break
        traces = [found.gap for found in findings if found.score > threshold]
        cure = next((w for w in reworded if is_safe(detector.examine([w]), threshold, traces)), None)
        if cure is None:
            break
        first = list(reworded).index(cure)
        candidates = candidates[first:] + candidates[:first]
        # If the prompt is still flagged with this passage cured, there is another.
        prompt = reworded[cure]
        if detector.findings(prompt.text)[0].score <= threshold:
            break
    return Shortlist(tuple(candidate.text for candidate in candidates), tuple(dict.fromkeys(triggers)))
