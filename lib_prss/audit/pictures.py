"""The prompts that generators write into their pictures."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from piexif import ExifIFD, ImageIFD
from piexif.helper import UserComment
from PIL import Image

from ..errors import Refused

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


def _prompts(picture: Image.Image) -> list[str]:
    info = picture.info
    if info.get("Software") == "NovelAI":
        return [info["Description"]]
    if "parameters" not in info and "prompt" in info:
        if not (texts := list(dict.fromkeys(_in_graph(json.loads(info["prompt"]))))):
            raise ValueError("its workflow has no text that leads to a positive input")
        return texts
    comment = "parameters" not in info and picture.getexif().get_ifd(ImageIFD.ExifTag).get(ExifIFD.UserComment)
    # Cameras leave a comment of zeros.
    text = UserComment.load(comment) if comment and comment.strip(b"\0 ") else info.get("parameters", "")
    is_json = text.startswith('{"')  # Fooocus's own scheme
    return [json.loads(text)["prompt"] if is_json else prompt_in_parameters(text.strip("\0"))]


def prompts_in_picture(path: Path, name: str) -> list[str]:
    try:
        with Image.open(path) as picture:
            return _prompts(picture)
    except Exception as error:  # Pillow's readers share no base class, and the metadata may be of any shape
        reason = "it is no picture of a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Refused(f"{name} cannot be read: {reason}.") from None
