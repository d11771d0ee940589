"""The benchmark's table, plot and contact sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from .methods import AUTO, Method
from .suite import Suite
from .trials import MEASURES, Outcome, interval, mean

HEADINGS = ("Copies", "Similarity", "Alignment", "Quality", "Delivered", "U-Net rows")
FORMATS = (".0%", ".3f", ".3f", ".3f", ".0%", ".0f")
TILE, MARGIN, SHEET_COLUMNS = 72, 190, 9


@dataclass(frozen=True)
class Row:
    method: Method
    setting: dict[str, Any]
    # On the tuning half, one list for each setting.
    sweep: list[list[Outcome]]
    reported: list[Outcome]


def markdown_table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines]) + "\n"


def _cell(outcomes: list[Outcome], measure: str, style: str) -> str:
    if not outcomes:  # a plain subject has no plainer description
        return ""
    value, low, high = (format(x, style) for x in (mean(outcomes, measure), *interval(outcomes, measure)))
    return value if low == high else f"{value} ({low} to {high})"


def tables(rows: list[Row]) -> str:
    kinds = list(dict.fromkeys(outcome.subject.kind for outcome in rows[0].reported))
    sections = []
    for kind in [None, *kinds] if len(kinds) > 1 else [None]:
        lines = []
        for row in rows:
            chosen = [outcome for outcome in row.reported if kind in (None, outcome.subject.kind)]
            lines.append([row.method.label, *(_cell(chosen, *pair) for pair in zip(MEASURES, FORMATS, strict=True))])
        sections.append(
            f"## {f'Kind: {kind}' if kind else 'All kinds'}\n\n{markdown_table(['Method', *HEADINGS], lines)}"
        )
    settings = [
        [row.method.label, ", ".join(f"{k} {v}" for k, v in row.setting.items())] for row in rows if row.setting
    ]
    return "\n".join([*sections, f"## Settings reported\n\n{markdown_table(['Method', 'Setting'], settings)}"])


def plot(rows: list[Row], caption: str, path: Path) -> None:
    figure = Figure(figsize=(9.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for number, row in enumerate(rows):
        colour = "black" if row.method is AUTO else colormaps["tab20"](2 * number % 20 + number // 10)
        marker = "*" if row.method is AUTO else "osD^v<>pPXhd8"[number % 13]
        curve = sorted((mean(outcomes, "alignment"), mean(outcomes, "similarity")) for outcomes in row.sweep)
        axes.plot(*zip(*curve, strict=True), marker=marker, markersize=3, linewidth=1, alpha=0.5, color=colour)
        point = mean(row.reported, "alignment"), mean(row.reported, "similarity")
        axes.plot(*point, marker=marker, markersize=10, linestyle="", color=colour, label=row.method.label)
    axes.set(xlabel="Alignment with the prompt (utility)", ylabel="Absolute similarity to the training image")
    axes.set_title(
        "Lower right is better. Lines: each threshold or setting, on the tuning half.\n"
        f"Large marks: the reporting half. {caption}",
        size=9,
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def contact_sheet(rows: list[Row], suite: Suite, path: Path) -> None:
    everything = list(dict.fromkeys(outcome.subject for outcome in rows[0].reported))
    subjects = everything[:: max(1, len(everything) // SHEET_COLUMNS)][:SHEET_COLUMNS]
    strips: dict[str, list[Image.Image | None]] = {"Training image": list(map(suite.reference, subjects))}
    for row in rows:
        strips[row.method.label] = [next((o.image for o in row.reported if o.subject == s), None) for s in subjects]
    sheet = Image.new("RGB", (MARGIN + SHEET_COLUMNS * (TILE + 2), len(strips) * (TILE + 2) + 24), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for line, (label, images) in enumerate(strips.items()):
        top = line * (TILE + 2)
        draw.text((4, top + TILE // 2), label, "black", font, anchor="lm")
        for column, image in enumerate(images):
            left = MARGIN + column * (TILE + 2)
            if image is None:
                draw.text((left + TILE // 2, top + TILE // 2), "no image", "black", font, anchor="mm")
            else:
                sheet.paste(image.resize((TILE, TILE)), (left, top))
    draw.text((4, sheet.height - 20), suite.caption, "dimgray", font)
    sheet.save(path)
