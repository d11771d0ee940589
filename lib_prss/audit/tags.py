"""LoRAs as a prompt names them. Surveys use the WebUI's tags on every host."""

import re

from ..errors import Refused

TAG = re.compile(r"<(\w+):([^>]+)>")


def tags_of(prompt: str) -> str:
    return "".join(tag[0] for tag in TAG.finditer(prompt))


def tag(name: str, weight: float) -> str:
    if not name or re.search("[<>:#\n]", name):
        raise Refused(f"A prompt cannot name the LoRA {name!r:.80}. Rename its file without <, >, : and #.")
    return f"<lora:{name}:{weight:g}>"


def named_loras(tags: str) -> list[tuple[str, float]]:
    found = (arguments.split(":") for kind, arguments in TAG.findall(tags) if kind in ("lora", "lyco"))
    try:
        return [(name, float(weights[0]) if weights else 1.0) for name, *weights in found]
    except ValueError:
        raise Refused(f"Write each LoRA as <lora:NAME:WEIGHT>, not {tags!r:.100}.") from None
