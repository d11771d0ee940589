"""Turns bytes into text."""

from io import BytesIO, TextIOWrapper
from pathlib import Path

from ..errors import Refused


def decode(content: bytes, name: str) -> str:
    try:
        return TextIOWrapper(BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise Refused(f"{name} is not UTF-8 text. Save it as UTF-8, or in a spreadsheet as CSV UTF-8.") from None


def read_text(path: Path) -> str:
    return decode(path.read_bytes(), path.name)
