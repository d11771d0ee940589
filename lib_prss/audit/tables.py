"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from pathlib import Path

from ..errors import Refused
from .entries import Found, Omission, unless_blank
from .text import read_text

NAMES = ("prompt", "caption", "text")
PLURALS = ("prompts", "captions")
# Spreadsheets leave the other delimiters unquoted, so a table of one column must not be split at all.
UNSPLIT = "\x1f"
DELIMITERS = (UNSPLIT, "\t", ";", ",")
BLANK = ",;\t \n"
LINES_SEARCHED = 30
MOST_TITLES = 5


def named_keys(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key.strip().lower() in NAMES + PLURALS]


def prompt_key(keys: Iterable[str], where: str) -> str:
    """The one column or field that holds the prompts."""
    found = named_keys(keys)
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
                if named_keys(cells):
                    found.append((place, delimiter, [cell.strip().lower() for cell in cells]))
                    break
    if not found:
        raise Refused(f"{name}: no column is named prompt, caption or text. Add a header, or save the list as .txt.")
    # "Prompts" on its own is a title if another header comes next.
    (place, _, keys), *later = found
    is_title = later and "".join(keys) in PLURALS and not "".join(lines[place + 1 : later[0][0]]).strip(BLANK)
    return later[0] if is_title else found[0]


def _rows(lines: list[str], delimiter: str, first: int, name: str) -> list[tuple[int, list[str], bool]]:
    """The rows from line `first` on: each one's number in a spreadsheet, its cells, and whether its quotes are off."""
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str], bool]] = []
    start = first
    try:
        for number, cells in enumerate(reader, first + 1):
            own, start = lines[start : first + reader.line_num], first + reader.line_num
            try:
                list(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
                rows.append((number, cells, False))
            except csv.Error:
                if len(own) > 1 or delimiter not in ",;":  # then it may have swallowed other rows
                    raise
                rows.append((number, cells, True))
    except csv.Error as error:
        if delimiter in ",;":
            where = f"{name}, row {first + len(rows) + 1}"
            raise Refused(f"{where}: {error}. Quote the whole cell, and double quotes in it.") from None
        # Plain TSV has no quoting: its quotation marks are part of the text.
        return [(number, line.split(delimiter), False) for number, line in enumerate(lines[first:], first + 1)]
    return rows


def _are_titles(above: list[str], delimiter: str, keys: list[str], below: list[list[str]]) -> bool:
    """A table without a header may have a cell that says "text" too."""
    titles = [line.strip(BLANK).lower() for line in above if line.strip(BLANK)]
    if not titles or (len(titles) == 1 and titles[0] in PLURALS):
        return True
    # Prompts with commas in them only look like rows, and are of any width.
    if len(titles) > MOST_TITLES or 2 * sum(len(row) == len(keys) for row in below) <= len(below):
        return False
    filled = [sum(bool(cell.strip()) for cell in re.sub('"[^"]+"', "x", line).split(delimiter)) for line in above]
    is_set_off, is_narrower = not filled[-1], max(filled) < sum(map(bool, keys))
    return is_set_off or is_narrower or (len(keys) == 1 and keys != ["text"])


def _numbered_rows(text: str, name: str) -> Iterator[tuple[int, dict[str, str], bool]]:
    lines = StringIO(text).readlines()
    place, delimiter, keys = _find_header(lines, name)
    key = prompt_key(keys, f"{name}, row {place + 1}")
    width = max(column for column, heading in enumerate(keys, 1) if heading)
    rows = _rows(lines, delimiter, place + 1, name)
    if not _are_titles(lines[:place], delimiter, keys, [cells for _, cells, _ in rows if any(cells)]):
        raise Refused(
            f"{name}: row {place + 1} looks like a header, but the rows above it look like prompts. "
            "Put a header in row 1, or save the list as .txt."
        )
    for number, cells, is_doubtful in rows:
        cells = [cell.strip() for cell in cells]
        if not is_doubtful and (any(cells[len(keys) :]) or (keys[width - 1] == key and any(cells[width:]))):
            raise Refused(
                f"{name}, row {number}: there are more cells than the header has names. "
                f"Put quotes around a prompt that holds {delimiter!r}."
            )
        if any(cells):
            row = dict(zip(keys, cells + [""] * len(keys), strict=False))
            yield number, {**row, "prompt": row[key]}, is_doubtful


def read_prompts(text: str, name: str) -> Iterator[Found]:
    for number, row, is_doubtful in _numbered_rows(text, name):
        where = f"{name}, row {number}" + (f" ({row['file_name']})" if row.get("file_name") else "")
        if is_doubtful:
            yield Omission(f"{where} has a stray quotation mark, and may have been misread.")
        yield from unless_blank(row["prompt"], where)
    lines = StringIO(text).readlines()
    for number, line in enumerate(lines[: _find_header(lines, name)[0]], 1):
        if line.strip(BLANK):
            yield Omission(f"{name}, row {number} (a title)", is_fault=False)


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """The rows that are not blank. Keys are in lower case, and the prompt is always under "prompt" too."""
    for number, row, is_doubtful in _numbered_rows(read_text(path, path.name), path.name):
        if is_doubtful:
            raise Refused(f"{path.name}, row {number} has a stray quotation mark.")
        yield row
