"""Finds the passage of a prompt that brings up the memorized picture, and the words most to blame."""

from ..prompts.syntax import Prompt
from ..prompts.words import editable_words, without_words
from .plan import Problem
from .rewrite import Passage
from .tracing import Tracer

SHORT_PASSAGE = 14
MOST_BLAMED = 24
MOST_PASSAGES = 4


def locate(tracer: Tracer, prompt: Prompt) -> range:
    """The shortest stretch of the prompt found to be a risk on its own."""
    clauses, readings = prompt.clauses(), list(dict.fromkeys(tracer.probe.model.readings(prompt.text)))
    risk, worst = max(zip(tracer.risks(readings), readings, strict=True))
    words = Prompt(worst, prompt.names).plain()
    within = [span for span in clauses if prompt.plain(span) in words] or clauses
    span = range(within[0].start, within[-1].stop)
    while halves := _halves(prompt, span):
        risks = tracer.risks([prompt.plain(half) for half in halves])
        if max(risks) <= min(1, risk):
            break
        span, risk = halves[risks.index(max(risks))], max(risks)
    return span


def blame(tracer: Tracer, text: str) -> Passage:
    """Ranks a passage's words by how far the risk falls without each."""
    words = editable_words(text)[:MOST_BLAMED]
    left = dict(zip(words, tracer.risks([without_words(text, [word]) for word in words]), strict=True))
    return Passage(text, tuple(sorted(words, key=left.__getitem__)))


def _halves(prompt: Prompt, span: range) -> list[range]:
    """The span's first, last and middle halves, cut between clauses. One clause is cut only if it is long."""
    units = [clause for clause in prompt.clauses() if clause.start >= span.start and clause.stop <= span.stop]
    if len(units) < 2:
        units = [range(i, i + 1) for i in prompt.word_positions(span)]
        if len(units) <= SHORT_PASSAGE:
            return []
    size = (len(units) + 1) // 2
    starts = dict.fromkeys([0, len(units) - size, (len(units) - size) // 2])
    return [range(units[start].start, units[start + size - 1].stop) for start in starts]


def trigger_words(problem: Problem) -> tuple[str, ...]:
    def compute() -> tuple[str, ...]:
        problem.progress("looking for the words that bring up a memorized picture")
        tracer, prompt = problem.tracer, Prompt(problem.request.prompt, problem.model.names)
        return blame(tracer, prompt.plain(locate(tracer, prompt))).triggers if prompt.clauses() else ()

    return problem.remembered("triggers", compute)
