"""What reading gives: prompts, pictures, and word of whatever was left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from ..errors import Refused
from ..options import MAX_PROMPT_LENGTH
from ..picture_files import open_picture

# No model is shown more.
LONGEST_SIDE = 2048


class Entry(NamedTuple):
    prompt: str
    source: str


@dataclass(frozen=True)
class Picture:
    name: str
    # A file, or its content.
    source: Path | bytes
    prompt: str = ""
    # The size that it was trained or drawn at, and the checkpoint that drew it, where known.
    size: tuple[int, int] | None = None
    made_with: str = ""
    model_hash: str = ""
    # Whether to hand back what the model makes of it.
    restored: bool = False

    def open(self, longest: int = LONGEST_SIDE) -> Image:
        return open_picture(self.source, self.name, longest)


class Omission(NamedTuple):
    message: str
    # Whether something may have been lost or misread. A survey with such a fault does not pass.
    is_fault: bool = True


Found = Entry | Omission


def told_apart(found: Sequence[Picture | Omission]) -> tuple[list[Picture], list[Omission]]:
    pictures = dict.fromkeys(item for item in found if isinstance(item, Picture))
    return list(pictures), [item for item in found if isinstance(item, Omission)]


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
