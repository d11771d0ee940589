"""The prompts that generators write into their pictures."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from piexif import ExifIFD, ImageIFD
from piexif.helper import UserComment
from PIL import Image

from ..errors import Refused
from .tags import tag

T = TypeVar("T")
# From here on are the settings, and whatever extensions add below them.
_SETTINGS = re.compile(r"^Steps: \d+, .*", re.MULTILINE)


def holds_parameters(text: str) -> bool:
    return bool(re.search(r"^Steps: \d+, Sampler: ", text, re.MULTILINE))


def prompt_in_parameters(text: str) -> str:
    """The prompt among the parameters that the WebUI writes. Any other text is a prompt as a whole."""
    end = max((found.start() for found in _SETTINGS.finditer(text)), default=len(text))
    return re.split(r"(?:^|\n)Negative prompt:", text[:end].removesuffix("\n"))[0]


def _in_graph(nodes: Mapping[str, Any]) -> Iterator[str]:
    """ComfyUI's: the texts that lead to a `positive` input. A link is a node's name and a number."""
    waiting, seen = [node["inputs"].get("positive") for node in nodes.values()], set()
    while waiting:
        if isinstance(link := waiting.pop(0), list) and link[0] not in seen:
            seen.add(link[0])
            inputs = {key: value for key, value in nodes[link[0]]["inputs"].items() if key != "negative"}
            yield from (value for key, value in inputs.items() if key.startswith("text") and isinstance(value, str))
            waiting += inputs.values()


def _parameters(picture: Image.Image) -> str:
    if "parameters" in picture.info:
        return str(picture.info["parameters"])
    comment = picture.getexif().get_ifd(ImageIFD.ExifTag).get(ExifIFD.UserComment)
    # A camera's comment may declare no encoding. Generators always do.
    is_declared = isinstance(comment, bytes) and comment.startswith((b"ASCII", b"UNICODE", b"JIS"))
    return str(UserComment.load(comment)).strip("\0") if is_declared else ""


def _prompts(picture: Image.Image) -> list[str]:
    info = picture.info
    if info.get("Software") == "NovelAI":
        return [info["Description"]]
    if "prss" in info:  # from `prss generate`
        return [json.loads(info["prss"])["prompt"]]
    if "parameters" not in info and "prompt" in info:
        if not (texts := list(dict.fromkeys(_in_graph(json.loads(info["prompt"]))))):
            raise ValueError("its workflow has no text that leads to a positive input")
        return texts
    text = _parameters(picture)
    is_json = text.startswith('{"')  # Fooocus's own scheme
    return [json.loads(text)["prompt"] if is_json else prompt_in_parameters(text)]


def _loras(picture: Image.Image) -> list[tuple[str, Any]]:
    """Where a tool keeps them apart from the prompt."""
    info, text = picture.info, _parameters(picture)
    if "prss" in info:
        return [(lora["name"], lora["weight"]) for lora in json.loads(info["prss"]).get("loras", [])]
    if text.startswith('{"'):
        return [(name, weight) for name, weight, *_ in json.loads(text).get("loras", [])]
    nodes = (node["inputs"] for node in json.loads(info["prompt"]).values()) if "prompt" in info and not text else ()
    return [(inputs["lora_name"], inputs.get("strength_model", 1)) for inputs in nodes if "lora_name" in inputs]


def _lora_tags(picture: Image.Image) -> str:
    files = ((PureWindowsPath(file).name, float(weight)) for file, weight in _loras(picture))
    return "".join(tag(name.removesuffix(".safetensors"), weight) for name, weight in files)


def lora_tags_of(path: Path, name: str) -> str:
    return _read(path, name, _lora_tags)


def prompts_in_picture(path: Path, name: str) -> list[str]:
    return _read(path, name, _prompts)


def parameters_of(path: Path, name: str) -> str:
    return _read(path, name, _parameters)


def _read(path: Path, name: str, read: Callable[[Image.Image], T]) -> T:
    try:
        with Image.open(path) as picture:
            return read(picture)
    except Exception as error:  # Pillow's readers share no base class, and the metadata may be of any shape
        reason = "it is no picture of a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Refused(f"{name} cannot be read: {reason}.") from None
