"""Finds the passage of a prompt that brings up the memorized picture, and the words most to blame."""

from ..prompts.syntax import Prompt
from ..prompts.words import editable_words, names_in, without_words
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


def guilty_names(tracer: Tracer, text: str) -> tuple[str, ...]:
    """The words of a passage's titles and names, if it is safe without them. One row then clears all the others."""
    named = names_in(text)
    rest = without_words(text, named)
    return named if named and editable_words(rest) and tracer.risks([rest])[0] <= 1 else ()


def ranked(tracer: Tracer, text: str) -> Passage:
    """Ranks the suspect words of a passage by how far the risk falls without each."""
    words = (guilty_names(tracer, text) or editable_words(text))[:MOST_BLAMED]
    left = dict(zip(words, tracer.risks([without_words(text, [word]) for word in words]), strict=True))
    return Passage(text, tuple(sorted(words, key=left.__getitem__)))


def short_title(tracer: Tracer, text: str) -> Passage | None:
    """If a title of two words is to blame, they need no ranking."""
    title = guilty_names(tracer, text) if len(names_in(text)) == 2 else ()
    return Passage(text, title, title) if title else None


def blame(tracer: Tracer, text: str) -> Passage:
    return short_title(tracer, text) or ranked(tracer, text)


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
