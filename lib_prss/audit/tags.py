"""LoRAs as a prompt names them. Surveys use the WebUI's tags on every host."""

import re
from collections.abc import Sequence

from ..errors import Refused

TAG = re.compile(r"<(\w+):([^>]+)>")
LORA_KINDS = ("lora", "lyco")
_COMMENT = re.compile(r"(?:#|//)[^\n]*|/\*.*?\*/", re.DOTALL)


def tags_of(prompt: str) -> str:
    return "".join(tag[0] for tag in TAG.finditer(prompt))


def tag(name: str, weight: float) -> str:
    if not name or re.search("[<>:#\n]", name):
        raise Refused(f"A prompt cannot name the LoRA {name!r:.80}. Rename its file without <, >, : and #.")
    return f"<lora:{name}:{weight:g}>"


def lora_names(prompt: str) -> set[str]:
    return {arguments.split(":")[0] for kind, arguments in TAG.findall(prompt) if kind in LORA_KINDS}


def with_tags(tags: str, prompt: str) -> str:
    """Adds the LoRAs that the prompt lacks. They go first, where no comment can hide them."""
    own = lora_names(_COMMENT.sub("", prompt))
    added = "".join(found[0] for found in TAG.finditer(tags) if not lora_names(found[0]) & own)
    # A host that knows no comments would apply a LoRA in one too.
    return added + TAG.sub(lambda found: "" if lora_names(found[0]) & lora_names(added) else found[0], prompt)


def _unet_weight(arguments: Sequence[str]) -> float:
    """A second weight, or one named unet, is the U-Net's own."""
    named = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    plain = [argument for argument in arguments if "=" not in argument][:2]
    return float(named.get("unet", plain[1] if plain[1:] else named.get("te", plain[0] if plain else 1)))


def named_loras(tags: str) -> list[tuple[str, float]]:
    found = (arguments.split(":") for kind, arguments in TAG.findall(tags) if kind in LORA_KINDS)
    try:
        return [(name, _unet_weight(arguments)) for name, *arguments in found]
    except ValueError:
        raise Refused(f"Write each LoRA as <lora:NAME:WEIGHT>, not {tags!r:.100}.") from None
