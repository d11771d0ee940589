"""A picture that scripts make in several passes, such as faces or tiles, carries the gravest of their verdicts."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from modules import scripts

from ....engine.reasons import INTERRUPTED
from ....report import Report, Verdict

GRAVITY: tuple[Verdict, ...] = ("safe", "protected", "flagged", "withheld")
LEFT_OUT = "It was left out, since it could not be drawn without a memorized picture."
LEFT_OUT_OF_A_COPY = "It was left out, and the picture that it started from resembles a memorized one."


class Pass(NamedTuple):
    script: str
    report: Report


def calling_script() -> str:
    """The title of the nearest script on the stack. Nothing else tells who has started a pass."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), scripts.Script):
        frame = frame.f_back
    return str(frame.f_locals["self"].title()) if frame else "Another script"


def left_out(report: Report, source_is_a_copy: bool) -> Report:
    """What a withheld pass means for a picture that goes on without it."""
    if source_is_a_copy:
        return Report("flagged", report.prompt, note=LEFT_OUT_OF_A_COPY)
    return Report("protected", report.prompt, note=INTERRUPTED if report.note == INTERRUPTED else LEFT_OUT)


def with_passes(own: Report, passes: Sequence[Pass]) -> Report:
    """The figures stay the picture's own, and the note tells of the gravest pass."""
    number = max(range(len(passes)), key=lambda n: GRAVITY.index(passes[n].report.verdict), default=None)
    if number is None or passes[number].report.verdict == "safe":
        return own
    script, gravest = passes[number]
    alike = sum(other.report.verdict == gravest.verdict for other in passes) - 1
    note = f"{script}, pass {number + 1} of {len(passes)}{f', and {alike} more' if alike else ''}: {gravest.summary}"
    verdict = max(own.verdict, gravest.verdict, key=GRAVITY.index)
    return replace(own, verdict=verdict, note=" ".join(filter(None, [own.note, note])))
