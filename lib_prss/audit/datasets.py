"""Pairs the pictures of a training folder with their captions, as kohya, OneTrainer and Hugging Face lay them out."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import Refused
from ..picture_files import PLAIN_SUFFIXES
from .entries import Omission, Picture, unless_blank
from .folders import MayRead, anything, listings, name_in
from .inputs import CAPTIONS, fault_of
from .tables import named_keys, prompt_key, read_table
from .text import read_text

# kohya's folders are named for how often their pictures repeat, and the caption of those that have none.
REPEATS = re.compile(r"\d{1,3}_(.+)")
# Its regularization pictures are the checkpoint's own work.
REGULARIZATION = "reg"
CAPTION_FILES = (*CAPTIONS, ".tags")
# OneTrainer keeps these beside each picture.
NOT_TRAINED_ON = ("-masklabel", "-condlabel")


def _with_tags(fields: dict[str, object]) -> dict[str, object]:
    """kohya trains on the caption and the tags together."""
    parts = [part for part in (fields.get("caption"), fields.get("tags")) if isinstance(part, str) and part]
    return {**fields, "caption": ", ".join(parts)} if parts else fields


def _records(path: Path, name: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Each picture's name and fields. Hugging Face keeps a table, and kohya an object."""
    if path.suffix.lower() == ".csv":
        records: list[object] = [*read_table(path)]
    elif path.suffix.lower() == ".jsonl":
        records = [json.loads(line) for line in read_text(path, name).split("\n") if line.strip()]
    else:
        whole = json.loads(read_text(path, name))
        pairs = whole.items() if isinstance(whole, dict) else ()
        records = [{**_with_tags(fields), "file_name": key} for key, fields in pairs if isinstance(fields, dict)]
    for record in records:
        if isinstance(record, dict) and (file := record.get("file_name") or record.get("image_path")):
            yield str(file).replace("\\", "/"), record


def _read_metadata(path: Path, name: str, pictures: Sequence[Path]) -> Iterator[tuple[Path, str] | Omission]:
    by_name = defaultdict(list)
    for picture in pictures:
        for key in {picture.name, picture.stem}:
            by_name[key].append(picture)
    try:
        for file, record in _records(path, name):
            if not named_keys(record):
                continue
            # A path may be from the machine that the set was made on.
            alike = by_name[Path(file).name]
            if not (own := [picture for picture in alike if picture == path.parent / file] or alike):
                yield Omission(f"{name} lists {file!r:.100}, which is not in the folder.")
            texts = record["prompt" if "prompt" in record else prompt_key(record, name)]
            for text in texts if isinstance(texts, list) else [texts]:
                yield from ((picture, entry.prompt) for picture in own for entry in unless_blank(text, name))
    except (ValueError, RecursionError) as error:
        yield Omission(f"{name} is not JSON: {getattr(error, 'msg', error)}.")
    except (Refused, OSError) as error:
        yield fault_of(error, name)


def _is_metadata(path: Path) -> bool:
    return path.suffix.lower() == ".json" or path.name.lower() in ("metadata.jsonl", "metadata.csv")


def _own_captions(files: Sequence[Path], top: Path) -> list[str]:
    """Trainers draw one line at a time."""
    lines = ((line, name_in(top, file)) for file in files for line in read_text(file, name_in(top, file)).split("\n"))
    return [entry.prompt for line, name in lines for entry in unless_blank(line, name)]


def read_dataset(top: Path, caption: str = "", may_read: MayRead = anything) -> Iterator[Picture | Omission]:
    """A picture comes once for each of its captions. `caption` is for those that have none."""
    if not top.is_dir():
        raise Refused(f"There is no folder {top}.")
    files: list[Path] = []
    for listing in listings(top, may_read):
        if isinstance(listing, Omission):
            yield listing
        else:
            files += listing
    pictures = [f for f in files if f.suffix.lower() in PLAIN_SUFFIXES and not f.stem.endswith(NOT_TRAINED_ON)]
    pictures = [file for file in pictures if file.relative_to(top).parts[0] != REGULARIZATION]
    if not pictures:
        raise Refused(f"{top.name or top} holds no pictures. Name the folder that the LoRA was trained on.")
    used, listed, beside = set(pictures), defaultdict(list), defaultdict(list)
    for file in files:
        if file.suffix.lower() in CAPTION_FILES:
            beside[file.with_suffix("")].append(file)
        elif _is_metadata(file):
            for found in _read_metadata(file, name_in(top, file), pictures):
                used.add(file)
                if isinstance(found, Omission):
                    yield found
                else:
                    listed[found[0]].append(found[1])
    for picture in pictures:
        name, own = name_in(top, picture), beside[picture.with_suffix("")] + beside[picture]
        used.update(own)
        try:
            texts = [*_own_captions(own, top), *listed.get(picture, [])]
        except (Refused, OSError) as error:
            yield fault_of(error, f"The caption of {name}")
            continue
        repeated = REPEATS.fullmatch(picture.absolute().parent.name)
        if not (texts := texts or [text for text in (caption.strip(), repeated and repeated[1]) if text][:1]):
            yield Omission(f"{name} has no caption. Give the one that it was trained with.")
        yield from (Picture(name, picture, text) for text in dict.fromkeys(texts))
    yield from (Omission(name_in(top, file), is_fault=False) for file in files if file not in used)
