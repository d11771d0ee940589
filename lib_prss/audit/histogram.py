"""Draws how an audit's scores are spread."""

from collections.abc import Sequence
from pathlib import Path

from .ranking import Row

BINS = 50


def draw_histogram(rows: Sequence[Row], subject: str, path: Path) -> None:
    # Slow to import, and not needed until an audit ends.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.8), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(f"Score on {subject}" if subject else "Score", parse_math=False)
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
            (True, "Flagged", "#d1495b", "////"),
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
    figure.savefig(path)
