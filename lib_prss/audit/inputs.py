"""Finds the prompts in files and folders."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..errors import Refused
from .documents import read_document, read_json_lines
from .entries import Entry, Found, Omission, unless_blank
from .folders import MayRead, anything, listings, name_in
from .pictures import Metadata, blocks_in, holds_parameters, prompt_in_parameters
from .tables import read_prompts
from .text import read_text

CAPTIONS = (".txt", ".caption")
TABLES = (".csv", ".tsv")
DOCUMENTS = (".json", ".yaml", ".yml")
PICTURES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif")
KINDS = (*CAPTIONS, *TABLES, ".jsonl", *DOCUMENTS, *PICTURES)


def read_pasted(text: str, name: str = "pasted text") -> Iterator[Entry]:
    """One prompt a line."""
    for number, line in enumerate(text.split("\n"), 1):
        yield from unless_blank(line, f"{name}, line {number}")


def _read_parameters(text: str, name: str) -> Iterator[Entry]:
    blocks, rest = blocks_in(text)
    for number, block in enumerate(blocks, 1):
        yield from unless_blank(prompt_in_parameters(block), f"{name}, block {number}" if blocks[1:] else name)
    yield from read_pasted(rest, f"{name}, after its parameters")


def _read_file(path: Path, name: str) -> Iterator[Found]:
    if (kind := path.suffix.lower()) not in KINDS:
        raise Refused(f"{name}: PRSS reads folders, and files that end in {', '.join(KINDS)}.")
    if kind in PICTURES:
        metadata = Metadata.of(path, name)
        if not (prompts := metadata.prompts()) and metadata.text.strip():
            raise Refused(metadata.lack())
        yield from chain.from_iterable(unless_blank(prompt, name) for prompt in prompts)
        return
    text = read_text(path, name)
    if kind in TABLES:
        yield from read_prompts(text, name)
    elif kind == ".jsonl":
        yield from read_json_lines(text, name)
    elif kind in DOCUMENTS:
        yield from read_document(text, name, is_yaml=kind != ".json")
    elif holds_parameters(text):
        yield from _read_parameters(text, name)
    elif "\n" not in text.strip():
        yield from unless_blank(text, name)
    else:  # trainers draw one line of a caption at a time
        yield from read_pasted(text, name)


def fault_of(error: Refused | OSError, name: str) -> Omission:
    return Omission(f"{name} cannot be read: {error.strerror}." if isinstance(error, OSError) else str(error))


def _read_member(path: Path, name: str) -> Iterator[Found]:
    """A bad file in a folder costs only itself."""
    try:
        found = _read_file(path, name) if path.suffix.lower() in KINDS else iter(())
        yield next(found, Omission(name, is_fault=False))
        yield from found
    except (Refused, OSError) as error:
        yield fault_of(error, name)


def _read_folder(top: Path, may_read: MayRead) -> Iterator[Found]:
    for files in listings(top, may_read):
        if isinstance(files, Omission):
            yield files
            continue
        captioned = {path.stem for path in files if path.suffix.lower() in CAPTIONS}
        for path in files:
            if path.suffix.lower() not in PICTURES or path.stem not in captioned:
                yield from _read_member(path, name_in(top, path))


def read_path(path: Path, may_read: MayRead = anything) -> Iterator[Found]:
    """A file or a folder. One without prompts is refused, so that a wrong path cannot pass an audit."""
    if not path.exists():
        raise Refused(f"There is no file or folder {path}.")
    has_prompts, fault = False, ""
    for found in _read_folder(path, may_read) if path.is_dir() else _read_file(path, name_in(path.parent, path)):
        has_prompts |= isinstance(found, Entry)
        fault = fault or (found.message if isinstance(found, Omission) and found.is_fault else "")
        yield found
    if not has_prompts:
        advice = "A folder needs captions, a table of them, or pictures with parameters." if path.is_dir() else ""
        raise Refused(f"{path.name or path} holds no prompts. {fault or advice}".strip())
