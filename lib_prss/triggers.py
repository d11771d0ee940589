"""Finds the passage of a flagged prompt that brings up the memorized picture, and the words most to blame."""

from .detection import Detector, Finding
from .rewriters import Passage
from .rewriters.edits import without_words
from .text.meaning import is_editable
from .text.syntax import Prompt, words_of

SHORT_PASSAGE = 14
MOST_BLAMED = 24


def _halves(prompt: Prompt, span: range) -> list[range]:
    """The span's first, last and middle halves, cut between clauses where it has several."""
    units = [clause for clause in prompt.clauses() if clause.start >= span.start and clause.stop <= span.stop]
    if len(units) < 2:
        units = [range(i, i + 1) for i in prompt.word_positions(span)]
    size = (len(units) + 1) // 2
    starts = dict.fromkeys([0, len(units) - size, (len(units) - size) // 2])
    return [range(units[start].start, units[start + size - 1].stop) for start in starts]


def locate(detector: Detector, prompt: Prompt, findings: list[Finding]) -> range:
    """The shortest stretch of the prompt found to be flagged on its own."""
    clauses, threshold = prompt.clauses(), detector.threshold
    flagged = [found.text for found in findings if found.score > threshold]
    if alone := [span for text in flagged for span in clauses if prompt.plain(span) == text]:
        span = alone[0]
    else:
        reading = Prompt(findings[0].text, prompt.names).plain()
        within = [span for span in clauses if prompt.plain(span) in reading] or clauses
        span = range(within[0].start, within[-1].stop)
    while len(prompt.word_positions(span)) > SHORT_PASSAGE:
        halves = _halves(prompt, span)
        scores = [found.score for found in detector.measure([prompt.plain(half) for half in halves])]
        if max(scores) <= threshold:
            break
        span = halves[scores.index(max(scores))]
    return span


def blame(detector: Detector, text: str) -> Passage:
    """Ranks a passage's words by how far the score falls without each."""
    words = list(dict.fromkeys(filter(is_editable, words_of(text))))[:MOST_BLAMED]
    left = detector.measure([without_words(text, [word]) for word in words])
    return Passage(text, tuple(word for word, _ in sorted(zip(words, left, strict=True), key=lambda x: x[1].score)))
