"""Cards for the images that need a word and that the gallery does not show on their own."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..outcome import Outcome
from . import card

MOST_CARDS = 12
BLACK_CELLS = "A cell with no image is black. Cells are counted row by row."


def _label(alike: Sequence[Outcome], job_name: str, has_batches: bool) -> list[tuple[str, str]]:
    def place(outcome: Outcome) -> str:
        if outcome.job is None:
            return str(outcome.image)
        return f"{outcome.job} (image {outcome.image})" if has_batches and outcome.image else str(outcome.job)

    ordered = sorted(alike, key=lambda outcome: (outcome.job or 0, outcome.image or 0))
    label = [("Image" if alike[0].job is None else job_name, ", ".join(map(place, ordered)))]
    return [*label, ("Seed", str(alike[0].seed))] if len(alike) == 1 and alike[0].seed is not None else label


def cards(unseen: Sequence[Outcome], is_plot: bool, has_batches: bool, render: Callable[..., str]) -> list[str]:
    """Images with one prompt and one reason share a card."""
    groups = defaultdict(list)
    for outcome in unseen:
        report = outcome.report
        # A lone job's refusal is in the host's error line.
        if outcome.verdict in ("flagged", "withheld") or (isinstance(report, str) and outcome.job):
            groups[report if isinstance(report, str) else (report.verdict, report.prompt, report.note)].append(outcome)
    shown = []
    for alike in list(groups.values())[:MOST_CARDS]:
        report, label = alike[0].report, _label(alike, "Cell" if is_plot else "Job", has_batches)
        shown.append(card.refusal(report, label) if isinstance(report, str) else render(report, label))
    if more := sum(map(len, list(groups.values())[MOST_CARDS:])):
        shown.append(card.message(f"{more:,} more were flagged, withheld or refused."))
    has_gaps = any(outcome.verdict in ("withheld", "refused") for outcome in unseen)
    return [card.message(BLACK_CELLS), *shown] if is_plot and has_gaps else shown
