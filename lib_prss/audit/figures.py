"""Draws what a survey found."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL.Image import Image

from ..errors import Refused
from .comparison import Comparison
from .entries import Picture
from .overfit import Overfit
from .ranking import Audit
from .recollection import THUMBNAIL_SIDE, Recollection
from .survey import Survey
from .text import legible

BINS = 50
PAIRS_ACROSS = 2
RED = "#d1495b"


class Pair(NamedTuple):
    label: str
    is_flagged: bool
    left: Picture
    right: Picture | None


def _figure(height: float) -> Any:
    # Slow to import, and not needed until a survey ends.
    from matplotlib.figure import Figure

    return Figure(figsize=(8, height), dpi=150, layout="constrained")


def _histogram(audit: Audit) -> Any:
    figure, rows, subject = _figure(2.8), audit.rows(), audit.subject
    axes = figure.subplots()
    axes.set_xlabel(legible(f"Score on {subject}") if subject else "Score", parse_math=False)
    axes.set_ylabel("Prompts")
    axes.spines[["top", "right"]].set_visible(False)
    if rows:
        threshold, highest = rows[0].threshold, max(row.score for row in rows)
        width = max(highest, threshold) / BINS
        # One edge lies on the threshold, so that no bar holds both kinds.
        first = threshold - width * (threshold // width + 1)
        edges = [first + width * step for step in range(BINS + 3)]
        for flagged, name, colour, hatch in (
            (False, "Not flagged", "#7aa6d6", ""),
            (True, "Flagged", RED, "////"),
        ):
            scores = [row.score for row in rows if row.flagged == flagged]
            axes.hist(scores, edges, label=f"{name}: {len(scores):,}", color=colour, hatch=hatch, edgecolor="white")
        axes.axvline(threshold, color="black", linestyle="--", label=f"Threshold: {threshold:.3g}")
        # The few flagged prompts would vanish beside the rest on a linear scale.
        axes.set_yscale("log")
        axes.set(xlim=(0, None), ylim=(0.5, max(10, axes.get_ylim()[1])))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _epochs(report: Overfit) -> Any:
    figure, tallies = _figure(4.2), report.tallies()
    epochs = list(dict.fromkeys(tally.lora for tally in tallies))
    counts, scores = figure.subplots(2, sharex=True)
    for weight, marker in zip(sorted({t.weight for t in tallies} - {0}, reverse=True), "osD^vP*X<>", strict=False):
        own = [tally for tally in tallies if tally.weight in (0, weight)]
        places = [epochs.index(tally.lora) for tally in own]
        counts.plot(places, [len(tally.memorized) for tally in own], marker=marker, label=f"Weight {weight:g}")
        scores.plot(places, [tally.mean_score for tally in own], marker=marker)
    if best := report.recommended:
        counts.axvline(epochs.index(best.lora), color="black", linestyle="--", label=f"Keep, at {best.weight:g}")
    counts.set(ylabel="Pictures memorized", ylim=(None, max(1.05, counts.get_ylim()[1])))
    counts.yaxis.get_major_locator().set_params(integer=True)
    scores.set_ylabel("Mean score")
    shown = range(0, len(epochs), math.ceil(len(epochs) / 20))
    names = [legible(epochs[place][-24:]) or "No LoRA" for place in shown]
    scores.set_xticks(shown, names, rotation=25, ha="right", parse_math=False)
    for axes in (counts, scores):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _small(picture: Picture | None) -> Image | None:
    with suppress(Refused):  # it may have been moved meanwhile
        return picture.open(THUMBNAIL_SIDE) if picture else None
    return None


def _side_by_side(pairs: Sequence[Pair]) -> Any:
    lines = math.ceil(len(pairs) / PAIRS_ACROSS)
    figure = _figure(2.6 * lines)
    for part, pair in zip(figure.subfigures(lines, PAIRS_ACROSS, squeeze=False).flat, pairs, strict=False):
        weight, colour = ("bold", RED) if pair.is_flagged else ("normal", "black")
        part.suptitle(legible(pair.label), fontsize=9, fontweight=weight, color=colour, parse_math=False)
        for axes, picture in zip(part.subplots(1, 2), (pair.left, pair.right), strict=True):
            axes.set_axis_off()
            if picture and (small := _small(picture)):
                axes.imshow(small)
                name = "\n".join(textwrap.wrap(legible(picture.name[-56:]), 28))
                axes.set_title(name, y=-0.03, pad=0, va="top", fontsize=8, parse_math=False)
    return figure


def _recalled_pair(survey: Recollection, picture: Picture) -> Pair:
    result = survey.results[picture]
    restored = Picture("What the model makes of it", result.restored) if result.restored else None
    return Pair(survey.label(picture), result.flagged, picture, restored)


def _compared_pair(survey: Comparison, picture: Picture) -> Pair:
    row = survey.results[picture]
    reference = Picture(row.reference, survey.folder / row.reference) if survey.folder and row.reference else None
    return Pair(f"{'Match' if row.match else 'No match'}: {row.similarity:.2f}", row.match, picture, reference)


def draw(survey: Survey, folder: Path) -> dict[Path, str]:
    """Each figure's file, and what it shows."""
    figures = {}
    if isinstance(survey, Audit):
        figures["audit"] = _histogram(survey), "Histogram of the scores, with the threshold marked"
    if isinstance(survey, Overfit) and len(survey.tallies()) > 1:
        figures["overfit"] = _epochs(survey), "Memorized pictures and the mean score, for each epoch and weight"
    if isinstance(survey, Recollection) and survey.results:
        pairs = [_recalled_pair(survey, picture) for picture in survey.worst()]
        figures[f"{survey.name}-worst"] = (
            _side_by_side(pairs),
            "The worst pictures, beside what the model makes of them",
        )
    if isinstance(survey, Comparison) and survey.results:
        pairs = [_compared_pair(survey, picture) for picture in survey.worst()]
        figures["compare"] = _side_by_side(pairs), "The closest pictures, beside their references"
    for name, (figure, _) in figures.items():
        figure.savefig(folder / f"{name}.png")
    return {folder / f"{name}.png": words for name, (_, words) in figures.items()}
