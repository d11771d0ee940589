"""Writes a survey's table as CSV and JSON, and its figures."""

import csv
import json
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Refused
from .figures import draw
from .folders import MayRead
from .survey import Survey


class Exports(NamedTuple):
    tables: list[Path]
    # Each with what it shows, in words.
    figures: dict[Path, str]


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_json(survey: Survey) -> dict[str, Any]:
    state = {"complete": survey.is_complete, "notes": sorted(survey.notes)}
    state |= {"faults": survey.faults, "passed_over": survey.passed_over}
    return {**survey.about, **survey.conclusions, **state, "results": [row._asdict() for row in survey.rows()]}


def check_spares(survey: Survey, folder: Path, inputs: Iterable[Path], may_read: MayRead) -> None:
    """Refuses a folder in which `export` would replace one of these files, or one that is read from these folders."""
    written = (folder / f"{survey.name}{end}" for end in (".csv", ".json", ".png", "-worst.png"))
    for file, source in product(filter(Path.exists, written), filter(Path.exists, inputs)):
        for place in (file.resolve(), *file.resolve().parents):
            if place.samefile(source):
                raise Refused(f"{file} is among the inputs, and would be overwritten. Move it, or give another --out.")
            if place.name.startswith(".") or not may_read(place):  # then no folder above leads to it
                break


def export(survey: Survey, folder: Path) -> Exports:
    rows, (table, data) = survey.rows(), (folder / f"{survey.name}.{kind}" for kind in ("csv", "json"))
    # Without the BOM, Excel takes the file for a legacy encoding.
    with table.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        header = [(*rows[0]._fields, *survey.about)] if rows else []
        lines = (map(_inert, (*row, *survey.about.values())) for row in rows)
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([*header, *lines])
    with data.open("w", encoding="utf-8", errors="replace") as file:
        json.dump(as_json(survey), file, ensure_ascii=False, indent=1)
    return Exports([table, data], draw(survey, folder))
