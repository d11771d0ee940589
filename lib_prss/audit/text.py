"""Turns a file's bytes into text."""

from pathlib import Path

from ..errors import Refused


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path.name} is not UTF-8 text. Save it as UTF-8, or in a spreadsheet as CSV UTF-8.") from None
