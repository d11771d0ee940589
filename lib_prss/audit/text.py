"""Turns bytes into text."""

from io import StringIO
from pathlib import Path

from charset_normalizer import from_bytes

from ..errors import Refused

# What else Excel and Notepad write.
ENCODINGS = ["utf_16", "cp1252"]


def decode(content: bytes, name: str) -> str:
    try:
        text: object = content.decode("utf-8-sig")  # left to guess, the library takes some UTF-8 for cp1252
    except UnicodeDecodeError:
        text = from_bytes(content, cp_isolation=ENCODINGS).best()
    if text is None:
        raise Refused(f"{name} is not text in a known encoding. Save it as UTF-8, or in a spreadsheet as CSV UTF-8.")
    return StringIO(str(text), newline=None).read()


def legible(name: str) -> str:
    """A file's name need not be valid Unicode, and then nothing can write or draw it."""
    return name.encode(errors="replace").decode()


def read_text(path: Path, name: str) -> str:
    return decode(path.read_bytes(), name)
