"""LoRAs as a prompt names them. Surveys use the WebUI's tags on every host."""

import re
from collections.abc import Sequence

from ..errors import Refused

TAG = re.compile(r"<(\w+):([^>]+)>")


def tags_of(prompt: str) -> str:
    return "".join(tag[0] for tag in TAG.finditer(prompt))


def tag(name: str, weight: float) -> str:
    if not name or re.search("[<>:#\n]", name):
        raise Refused(f"A prompt cannot name the LoRA {name!r:.80}. Rename its file without <, >, : and #.")
    return f"<lora:{name}:{weight:g}>"


def _unet_weight(arguments: Sequence[str]) -> float:
    """A second weight, or one named unet, is the U-Net's own."""
    named = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    plain = [argument for argument in arguments if "=" not in argument][:2]
    return float(named.get("unet", plain[1] if plain[1:] else named.get("te", plain[0] if plain else 1)))


def named_loras(tags: str) -> list[tuple[str, float]]:
    found = (arguments.split(":") for kind, arguments in TAG.findall(tags) if kind in ("lora", "lyco"))
    try:
        return [(name, _unet_weight(arguments)) for name, *arguments in found]
    except ValueError:
        raise Refused(f"Write each LoRA as <lora:NAME:WEIGHT>, not {tags!r:.100}.") from None
