"""CSV and TSV files, as people and spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from pathlib import Path

from ..errors import Refused
from .text import read_text

NAMES = ("prompt", "caption", "text")
PLURALS = ("prompts", "captions")
# Spreadsheets leave the other delimiters unquoted, so a table of one column must not be split at all.
UNSPLIT = "\x1f"
DELIMITERS = (UNSPLIT, "\t", ";", ",")
LINES_SEARCHED = 30


def _named(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key.strip().lower() in NAMES + PLURALS]


def prompt_key(keys: Iterable[str], where: str) -> str:
    """The one column or field that holds the prompts."""
    found = _named(keys)
    if not found:
        raise Refused(f"{where}: nothing is named prompt, caption or text. Give the prompts one of those names.")
    if len(found) > 1:
        raise Refused(f"{where}: the prompts could be under {' or '.join(map(repr, found))}. Rename all but one.")
    return found[0]


def _find_header(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    """The header's place, its delimiter and its keys."""
    found = []
    for place, line in enumerate(lines[:LINES_SEARCHED]):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if _named(cells):
                    found.append((place, delimiter, [cell.strip().lower() for cell in cells]))
                    break
    if not found:
        raise Refused(f"{name}: no column is named prompt, caption or text. Add a header, or save the list as .txt.")
    # "Prompts" on its own is a title if another header comes next.
    (place, _, keys), *later = found
    is_title = later and "".join(keys) in PLURALS and not "".join(lines[place + 1 : later[0][0]]).strip(",;\t \n")
    return later[0] if is_title else found[0]


def _rows(lines: list[str], delimiter: str, first: int, name: str) -> list[tuple[int, list[str]]]:
    """Each row from line `first` on, with the number of the line where it starts."""
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number = [], first + 1
    try:
        for cells in reader:
            rows.append((number, cells))
            number = first + reader.line_num + 1
    except csv.Error as error:
        if delimiter in ",;":
            raise Refused(f"{name}, line {number}: {error}. Quote the whole cell, and double quotes in it.") from None
        # Plain TSV has no quoting: its quotation marks are part of the text.
        return list(enumerate((line.split(delimiter) for line in lines[first:]), first + 1))
    return rows


def numbered_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    lines = StringIO(read_text(path)).readlines()
    place, delimiter, keys = _find_header(lines, path.name)
    key = prompt_key(keys, f"{path.name}, line {place + 1}")
    width = max(column for column, name in enumerate(keys, 1) if name)
    for number, cells in _rows(lines, delimiter, place + 1, path.name):
        cells = [cell.strip() for cell in cells]
        if any(cells[len(keys) :]) or (keys[width - 1] == key and any(cells[width:])):
            raise Refused(
                f"{path.name}, line {number}: there are more cells than the header has names. "
                f"Put quotes around a prompt that holds {delimiter!r}."
            )
        if any(cells):
            row = dict(zip(keys, cells + [""] * len(keys), strict=False))
            yield number, {**row, "prompt": row[key]}


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """The rows that are not blank. Keys are in lower case, and the prompt is always under "prompt" too."""
    return (row for _, row in numbered_rows(path))
