"""Names the conditions that a pipeline has encoded. Those are what must be judged, and they cost nothing."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...model.protocol import Condition
from ...options import check_length
from .call_model import SECOND_PROMPT, CallModel
from .model import as_conditions


@dataclass(frozen=True, eq=False)
class Texts:
    """For each image, the name of its prompt and of its negative prompt. A prompt's name is its words, if known."""

    prompts: list[str]
    negatives: list[str]
    conditions: dict[str, Condition]
    has_words: bool


def _name(condition: Condition) -> str:
    """By its content, since results are remembered under it. Search takes it for syntax."""
    content = b"".join(values.detach().float().cpu().numpy().tobytes() for values in condition.values())
    return f"<embeds:{hashlib.sha256(content).hexdigest()[:12]}>"


def _per_image(given: str | Sequence[str] | None, images: int) -> list[str]:
    texts = [given or ""] if given is None or isinstance(given, str) else given
    return [text for text in texts for _ in range(images // len(texts))]


def _prompts(arguments: Mapping[str, Any], images: int) -> list[str]:
    firsts = _per_image(arguments["prompt"], images)
    pairs = zip(firsts, _per_image(arguments.get("prompt_2") or arguments["prompt"], images), strict=True)
    prompts = [first if first == second else f"{first}{SECOND_PROMPT}{second}" for first, second in pairs]
    for prompt in prompts:
        check_length(prompt)
    return prompts


def read_texts(model: CallModel, arguments: Mapping[str, Any], encoded: Sequence[Tensor | None]) -> Texts:
    """`encoded` is what `encode_prompt` returned: the prompts' tokens and the negatives', then SDXL's vectors."""
    positive = as_conditions(*encoded[::2])
    has_words = arguments["prompt"] is not None and arguments.get("pooled_prompt_embeds") is None
    prompts = _prompts(arguments, len(positive)) if has_words else list(map(_name, positive))
    conditions = dict(zip(prompts, positive, strict=True))
    if "" in conditions:
        model.empty_prompt = _name(conditions[""])
        conditions[model.empty_prompt] = conditions.pop("")

    negatives = [""] * len(prompts)
    if arguments["guidance_scale"] > 1:
        typed = _per_image(arguments["negative_prompt"], len(prompts))
        for row, condition in enumerate(as_conditions(*encoded[1::2])):
            is_unconditional = (
                not any(values.any() for values in condition.values())
                if model.is_xl
                else not typed[row] and arguments["negative_prompt_embeds"] is None
            )
            negatives[row] = "" if is_unconditional else _name(condition)
            conditions[negatives[row]] = condition
    return Texts(prompts, negatives, conditions, has_words)
