"""Finds the prompts in files and folders."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL.PngImagePlugin import PngImageFile

from ..errors import Refused
from ..options import MAX_PROMPT_LENGTH
from .tables import numbered_rows, prompt_key
from .text import read_text

CAPTIONS = (".txt", ".caption")
# The names under which Hugging Face image folders keep their captions.
CAPTION_TABLES = ("metadata.csv", "metadata.jsonl")


class Entry(NamedTuple):
    prompt: str
    source: str


def checked(prompt: object, source: str) -> Entry:
    if not isinstance(prompt, str):
        raise Refused(f"{source}: a prompt must be text, not {prompt!r:.60}.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise Refused(f"{source}: a prompt may have {MAX_PROMPT_LENGTH:,} characters. This one has {len(prompt):,}.")
    if stray := re.search("[\0\ud800-\udfff]", prompt):
        raise Refused(f"{source}: the prompt holds {stray[0]!r}, which is not text. Save it as UTF-8.")
    return Entry(prompt, source)


def _entries(prompts: Iterable[tuple[int, object]], name: str) -> Iterator[Entry]:
    for line, prompt in prompts:
        text, source = checked(prompt, f"{name}, line {line}" if line else name)
        if text.strip():
            yield Entry(text.strip(), source)


def read_pasted(text: str, name: str = "pasted text") -> Iterator[Entry]:
    """One prompt a line."""
    return _entries(enumerate(text.split("\n"), 1), name)


def _json_lines(path: Path) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        where = f"{path.name}, line {number}"
        try:
            value = json.loads(line) if line.strip() else ""
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise Refused(f"{where} is not JSON: {reason}. Write one whole object on each line.") from None
        yield number, value[prompt_key(value, where)] if isinstance(value, dict) else value


def prompt_in_parameters(text: str) -> str:
    """The prompt among the parameters that the WebUI writes. Any other text is a prompt as a whole."""
    text = re.sub(r"(^|\n)Steps: \d+, .*\s*\Z", "", text)
    return re.split(r"(?:^|\n)Negative prompt:", text)[0]


def _parameters(path: Path) -> str:
    try:
        with PngImageFile(path) as image:
            return str(image.info.get("parameters", ""))
    except (SyntaxError, ValueError, OSError) as error:
        raise Refused(f"{path.name} cannot be read as a PNG: {error}.") from None


def _read_file(path: Path, name: str, is_caption: bool = False) -> Iterator[Entry]:
    """A .txt file is a list of prompts, unless it is one picture's caption."""
    name, kind = name.encode(errors="replace").decode(), path.suffix.lower()
    if kind == ".txt" and not is_caption:
        return read_pasted(read_text(path), name)
    if kind in (*CAPTIONS, ".png"):
        return _entries([(0, prompt_in_parameters(_parameters(path) if kind == ".png" else read_text(path)))], name)
    if kind in (".csv", ".tsv"):
        return _entries(((line, row["prompt"]) for line, row in numbered_rows(path)), name)
    if kind == ".jsonl":
        return _entries(_json_lines(path), name)
    raise Refused(f"{name}: PRSS reads .txt, .csv, .tsv, .jsonl, .caption and .png files, and folders.")


def _walk(folder: Path, seen: set[Path], may_read: Callable[[Path], bool]) -> Iterator[list[Path]]:
    """What each folder holds, less hidden names. `os.walk` would pass over unreadable and linked ones in silence."""
    seen.add(folder.resolve())
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    yield paths
    for path in paths:
        if path.is_dir() and path.resolve() not in seen and may_read(path):
            yield from _walk(path, seen, may_read)


def _read_folder(folder: Path, may_read: Callable[[Path], bool]) -> Iterator[Entry]:
    """Captions, and the prompts of WebUI pictures that have none, at any depth."""
    for paths in _walk(folder, set(), may_read):
        captioned = {path.stem for path in paths if path.suffix.lower() in CAPTIONS}
        for path in paths:
            kind = path.suffix.lower()
            wanted = kind in CAPTIONS or path.name in CAPTION_TABLES or (kind == ".png" and path.stem not in captioned)
            if wanted and path.is_file() and may_read(path):
                yield from _read_file(path, path.relative_to(folder).as_posix(), is_caption=True)


def read_path(path: Path, may_read: Callable[[Path], bool] = lambda _: True) -> Iterator[Entry]:
    """A file or a folder. One without prompts is refused, so that a wrong path cannot pass an audit."""
    if not path.exists():
        raise Refused(f"There is no file or folder {path}.")
    entries = _read_folder(path, may_read) if path.is_dir() else _read_file(path, path.name)
    if (first := next(entries, None)) is None:
        advice = " A folder needs .txt captions, a metadata.jsonl, or PNGs with parameters." if path.is_dir() else ""
        raise Refused(f"{path.name or path} holds no prompts.{advice}")
    yield first
    yield from entries
