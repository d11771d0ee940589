"""The prompts that generators write into their pictures."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from piexif import ExifIFD, ImageIFD
from piexif.helper import UserComment

from ..errors import Refused
from ..picture_files import stored_picture
from .tags import tag

# From here on are the settings, and whatever extensions add below them.
_SETTINGS = re.compile(r"^Steps: \d+, \w[\w ]*: .*", re.MULTILINE)
_SETTING = re.compile(r'(\w[\w /-]{0,60}): ("(?:\\.|[^\\"])*"|[^,]*)')
# Dynamic Prompts' lines, and the rules that people draw between blocks.
_BETWEEN_BLOCKS = re.compile(r"(?:\n(?:Negative )?Template:.*)*(?:\s*^[-=_*#]{3,}$)*\s*", re.MULTILINE)
_NETWORK_FILE = re.compile(r'\.(safetensors|ckpt|pt)"|"active": true')


def holds_parameters(text: str) -> bool:
    return bool(_SETTINGS.search(text))


def blocks_in(text: str) -> tuple[list[str], str]:
    """Each picture's parameters in a text that may hold several, and what is left after the last."""
    ends = [0, *(found.end() for found in _SETTINGS.finditer(text))]
    parts = (text[start:end] for start, end in zip(ends, [*ends[1:], len(text)], strict=True))
    *blocks, rest = (_BETWEEN_BLOCKS.sub("", part, count=1) for part in parts)
    return blocks, rest


def settings_in(parameters: str) -> dict[str, str]:
    """Only those after the prompts, which may hold any words."""
    settings = dict(_SETTING.findall("".join(_SETTINGS.findall(parameters)[-1:])))
    for key, value in settings.items():
        with suppress(ValueError):
            settings[key] = json.loads(value) if value.startswith('"') else value.strip()
    return settings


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


def _loras_in_node(inputs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in inputs.items():
        if key == "lora_name":
            yield value, inputs.get("strength_model", inputs.get("lora_model_strength", 1))
        elif isinstance(value, dict) and {"on", "lora", "strength"} <= value.keys():  # the Power Lora Loader
            yield from [(value["lora"], value["strength"])] if value["on"] else []
        elif re.search("lora|hypernet", key, re.IGNORECASE) and _NETWORK_FILE.search(json.dumps(value)):
            raise ValueError(f"its workflow loads a network under {key!r:.40}, which PRSS does not know")


def _as_object(text: object) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(text, str) and isinstance(value := json.loads(text), dict):
            return value
    return {}


class Metadata(NamedTuple):
    name: str
    info: Mapping[Any, Any]
    # Where the WebUI puts its parameters. Other programs put anything there.
    text: str

    @classmethod
    def of(cls, path: Path, name: str) -> "Metadata":
        with stored_picture(path, name) as picture:
            is_known = picture.info.keys() & {"parameters", "prompt", "prss"}  # a PNG is decoded to find its EXIF
            comment = None if is_known else picture.getexif().get_ifd(ImageIFD.ExifTag).get(ExifIFD.UserComment)
            # A camera's comment may declare no encoding. Generators always do.
            is_declared = isinstance(comment, bytes) and comment.startswith((b"ASCII", b"UNICODE", b"JIS"))
            text = picture.info.get("parameters", UserComment.load(comment) if is_declared else "")
            return cls(name, picture.info, str(text).strip("\0"))

    @contextmanager
    def _of_any_shape(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Refused(f"{self.name} cannot be read: {error}.") from None

    def prompts(self) -> list[str]:
        """Empty if no generator wrote any."""
        info, record = self.info, _as_object(self.text)
        with self._of_any_shape():
            if info.get("Software") == "NovelAI":
                return [info["Description"]]
            if "prss" in info:  # from `prss generate`
                return [json.loads(info["prss"])["prompt"]]
            if "prompt" in (record := record.get("sui_image_params", record)):  # SwarmUI's, or Fooocus's
                return [record["prompt"]]
            if holds_parameters(self.text):
                return [prompt_in_parameters(self.text)]
            if "prompt" not in info:
                return []
            if not (texts := list(dict.fromkeys(_in_graph(json.loads(info["prompt"]))))):
                raise ValueError("its workflow has no text that leads to a positive input")
            return texts

    def _loras(self) -> list[tuple[str, Any]]:
        if "prss" in self.info:
            return [(lora["name"], lora["weight"]) for lora in json.loads(self.info["prss"]).get("loras", [])]
        if swarm := (record := _as_object(self.text)).get("sui_image_params"):
            names = swarm.get("loras", [])
            return list(zip(names, swarm.get("loraweights", [1] * len(names)), strict=True))
        if "prompt" in record:
            return [(name, weight) for name, weight, *_ in record.get("loras", [])]
        nodes = _as_object(self.info.get("prompt")).values()
        return [lora for node in nodes for lora in _loras_in_node(node["inputs"])]

    def lora_tags(self) -> str:
        """Where a tool keeps them apart from the prompt."""
        with self._of_any_shape():
            return "".join(tag(lora_name(file), float(weight)) for file, weight in self._loras() if file != "None")

    def lack(self) -> str:
        """Why it has no prompts."""
        only = f", only the text {self.text.strip()!r:.60}" if self.text.strip() else ""
        return f"{self.name} holds no parameters{only}, so its prompt is not known."


def lora_name(file: str) -> str:
    return PureWindowsPath(file.strip()).name.removesuffix(".safetensors")
