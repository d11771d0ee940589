"""What reading gives: prompts, and word of whatever was left out."""

import re
from typing import NamedTuple

from ..errors import Refused
from ..options import MAX_PROMPT_LENGTH


class Entry(NamedTuple):
    prompt: str
    source: str


class Omission(NamedTuple):
    message: str
    # Whether prompts may have been lost or misread. An audit with such a fault does not pass.
    is_fault: bool = True


Found = Entry | Omission


def checked(prompt: object, source: str) -> Entry:
    if not isinstance(prompt, str):
        raise Refused(f"{source}: a prompt must be text, not {prompt!r:.60}.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise Refused(f"{source}: a prompt may have {MAX_PROMPT_LENGTH:,} characters. This one has {len(prompt):,}.")
    if stray := re.search("[\0\ud800-\udfff]", prompt):
        raise Refused(f"{source}: the prompt holds {stray[0]!r}, which is not text. Save it as UTF-8.")
    return Entry(prompt, source)


def unless_blank(prompt: object, source: str) -> list[Entry]:
    text = "" if prompt is None else checked(prompt, source).prompt.strip()
    return [Entry(text, source)] if text else []
