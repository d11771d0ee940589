"""Reads back the plans that an earlier image's parameters record."""

import hashlib
from collections.abc import Collection, Mapping

from ..prompts.syntax import Prompt, words_of
from .blending import SHARES as BLENDS
from .lora_weight import SHARES as LORA_SHARES
from .plan import Plan


def fingerprint(stage: str, prompt: str) -> str:
    """Ties a stored alternative to the words that it stood in for."""
    return hashlib.sha256(" ".join([stage, *words_of(Prompt(prompt).plain())]).encode()).hexdigest()[:10]


def pasted_plan(replay: Mapping[str, str], stage: str, text: str, names: Collection[str]) -> Plan | None:
    source = fingerprint(stage, text)
    if source not in replay:
        return None
    prompt, pasted = Prompt(text, names), Prompt(replay[source], names)
    # If the user changed a weight or a LoRA after pasting, theirs is the syntax that counts.
    is_same = pasted.syntax in (prompt.syntax, Prompt(prompt.without_names()).syntax)
    reworded = pasted if is_same else prompt.reword(prompt.whole, pasted.plain())
    if reworded is None:
        return None

    def share(key: str, known: tuple[float, ...]) -> float:
        return next((value for value in known if replay.get(f"{source} {key}") == f"{value:g}"), 1.0)

    def is_set(key: str) -> bool:
        return replay.get(f"{source} {key}") == "1"

    digits = replay.get(f"{source} seed", "")
    return Plan(
        reworded.text,
        share("blend", BLENDS),
        share("lora_share", LORA_SHARES),
        is_set("drops_negative"),
        int(digits) if digits.isdecimal() and len(digits) <= len(str(2**32)) else None,
        is_set("anchored"),
        is_set("softened"),
    )
