"""Finds finished pictures in files and folders, and the parameters that each was made with."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import Refused
from ..picture_files import SUFFIXES
from .entries import Omission, Picture, checked
from .folders import MayRead, anything, listings, name_in
from .inputs import fault_of
from .pictures import holds_parameters, lora_tags_of, parameters_of, prompt_in_parameters, prompts_in_picture
from .text import read_text


def find_pictures(path: Path, may_read: MayRead = anything) -> Iterator[Picture | Omission]:
    """A file or a folder. One without pictures is refused, so that a wrong path cannot pass."""
    if not path.exists():
        raise Refused(f"There is no file or folder {path}.")
    top, has_pictures = path if path.is_dir() else path.parent, False
    for listing in listings(path, may_read) if path.is_dir() else [[path]]:
        if isinstance(listing, Omission):
            yield listing
            continue
        stems = {file.stem for file in listing if file.suffix.lower() in SUFFIXES}
        has_pictures |= bool(stems)
        for file in listing:
            if file.suffix.lower() in SUFFIXES:
                yield Picture(name_in(top, file), file)
            elif file.suffix != ".txt" or file.stem not in stems:
                yield Omission(name_in(top, file), is_fault=False)
    if not has_pictures:
        raise Refused(f"{path.name or path} holds no pictures. Their names end in {', '.join(SUFFIXES)}.")


def _setting(parameters: str, pattern: str) -> re.Match[str] | None:
    """Only after the prompts, which may hold any words."""
    return re.search(f", {pattern}(?:,|$)", parameters.rpartition("Steps: ")[2], re.MULTILINE)


def _as_made(picture: Picture, file: Path, may_read: MayRead) -> list[Picture]:
    parameters, prompts = parameters_of(file, picture.name), prompts_in_picture(file, picture.name)
    # The WebUI can keep them in a text file instead.
    if not parameters and not any(prompts) and (beside := file.with_suffix(".txt")).is_file() and may_read(beside):
        parameters = read_text(beside, picture.name)
        prompts = [prompt_in_parameters(parameters)]
    if not any(prompts) and not holds_parameters(parameters):
        raise Refused(f"{picture.name} holds no parameters, so its prompt is not known.")
    size, model = _setting(parameters, r"Size: (\d{2,4})x(\d{2,4})"), _setting(parameters, r"Model: ([^,\n]+)")
    made = replace(picture, size=(int(size[1]), int(size[2])) if size else None, made_with=model[1] if model else "")
    tags = lora_tags_of(file, picture.name)
    return [replace(made, prompt=tags + checked(prompt, picture.name).prompt.strip()) for prompt in prompts]


def read_finished(path: Path, may_read: MayRead = anything) -> Iterator[Picture | Omission]:
    for found in find_pictures(path, may_read):
        if isinstance(found, Omission) or not isinstance(found.source, Path):
            yield found
            continue
        try:
            yield from _as_made(found, found.source, may_read)
        except (Refused, OSError) as error:
            yield fault_of(error, found.name)
