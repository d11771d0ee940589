"""Finds finished pictures in files and folders, and the parameters that each was made with."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import Refused
from ..picture_files import PLAIN_SUFFIXES, SUFFIXES
from .entries import Omission, Picture, checked
from .folders import MayRead, anything, listings, name_in
from .inputs import fault_of
from .pictures import Metadata, blocks_in, lora_name, prompt_in_parameters, settings_in
from .tags import lora_names, tag, with_tags
from .text import read_text

# What the Extras tab saves in place of parameters.
_OF_EXTRAS = re.compile(r"(Postprocess \w[\w ]*|(GFPGAN|CodeFormer) visibility): ")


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
        raise Refused(f"{path.name or path} holds no pictures. Their names end in {', '.join(PLAIN_SUFFIXES)}.")


def _listed(setting: str) -> dict[str, str]:
    pairs = (item.partition(":") for item in setting.split(",") if item.strip())
    return {lora_name(name): value for name, _, value in pairs}


def _with_listed_loras(prompt: str, settings: dict[str, str], name: str) -> list[str]:
    """The prompts that apply every LoRA which the settings list. Without one, a copy would pass."""

    def lacking(text: str) -> set[str]:
        named = {lora_name(own.replace(",", "")) for own in lora_names(text)}
        return _listed(settings.get("Lora hashes", "")).keys() - named

    with suppress(ValueError):  # Fooocus keeps the weights here
        weights = _listed(settings.get("Lora weights", "")).items()
        prompt = with_tags("".join(tag(lora, float(weight)) for lora, weight in weights), prompt)
    prompts = [prompt, settings.get("Hires prompt", "")] if lacking(prompt) else [prompt]
    of_extensions = [value for key, value in settings.items() if re.fullmatch(r"AddNet Model \d+|Hypernet", key)]
    if unnamed := [*sorted(lacking("".join(prompts))), *of_extensions]:
        raise Refused(f"{name} was made with the network {unnamed[0]!r:.80}, but its prompt has no tag for that.")
    return prompts


def _under(picture: Picture, prompt: str, tags: str, parameters: str) -> list[Picture]:
    settings = settings_in(parameters)
    size = re.fullmatch(r"(\d{2,4})x(\d{2,4})", settings.get("Size", ""))
    picture = replace(picture, size=(int(size[1]), int(size[2])) if size else None)
    picture = replace(picture, made_with=settings.get("Model", ""), model_hash=settings.get("Model hash", ""))
    tagged = with_tags(tags, checked(prompt, picture.name).prompt.strip())
    prompts = _with_listed_loras(tagged, settings, picture.name)
    return [replace(picture, prompt=checked(own, picture.name).prompt) for own in prompts]


def _as_made(picture: Picture, file: Path, may_read: MayRead) -> list[Picture]:
    metadata = Metadata.of(file, picture.name)
    made = [(prompt, metadata.text) for prompt in metadata.prompts()]
    # The WebUI can keep them in a text file instead.
    if not made and (beside := file.with_suffix(".txt")).is_file() and may_read(beside):
        blocks, rest = blocks_in(read_text(beside, picture.name))
        texts = blocks or ([rest] if rest.strip() and not _OF_EXTRAS.match(rest) else [])
        made = [(prompt_in_parameters(text), text) for text in texts]
    if not made:
        raise Refused(metadata.lack())
    return [own for prompt, text in made for own in _under(picture, prompt, metadata.lora_tags(), text)]


def read_finished(path: Path, may_read: MayRead = anything) -> Iterator[Picture | Omission]:
    for found in find_pictures(path, may_read):
        if isinstance(found, Omission) or not isinstance(found.source, Path):
            yield found
            continue
        try:
            yield from _as_made(found, found.source, may_read)
        except (Refused, OSError) as error:
            yield fault_of(error, found.name)
