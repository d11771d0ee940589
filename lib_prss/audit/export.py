"""Writes an audit's ranked table as CSV and JSON, and its histogram."""

import csv
import json
from pathlib import Path

from .histogram import draw_histogram
from .ranking import Audit, Row


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def export(audit: Audit, folder: Path) -> tuple[Path, Path, Path]:
    rows, (table, data, picture) = audit.ranked(), (folder / f"audit.{kind}" for kind in ("csv", "json", "png"))
    # Without the BOM, Excel takes the file for a legacy encoding.
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        lines = [(*Row._fields, *audit.about), *(map(_inert, (*row, *audit.about.values())) for row in rows)]
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    with data.open("w", encoding="utf-8") as file:
        about = {"prompts": len(audit.entries), "complete": audit.is_complete, "notes": sorted(audit.notes)}
        about |= {"faults": audit.faults, "passed_over": audit.passed_over}
        json.dump(
            {**audit.about, **about, "results": [row._asdict() for row in rows]}, file, ensure_ascii=False, indent=1
        )
    draw_histogram(rows, str(audit.subject or ""), picture)
    return table, data, picture
