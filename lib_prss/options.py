"""What a user may choose for a job, each declared once for the page, the API, infotext and the command line."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import Refused

MAX_CANDIDATES = 100
MAX_PROMPT_LENGTH = 10_000


class BadOption(Refused):
    """The message has the API's words. `on_page` has the control's."""

    def __init__(self, key: str, value: Any) -> None:
        declared = DECLARED[key]
        super().__init__(f"PRSS option '{key}' must be {declared.expected}, not {value!r:.60}.")
        expected = declared.expected.replace("null", "0")
        self.on_page = f"PRSS: {declared.label} must be {expected}, not {value!s:.60}." if declared.label else str(self)


@dataclass(frozen=True)
class Declaration:
    accepts: Callable[[Any], bool]
    expected: str
    # Its control on the page, and its entry in infotext, if it has them.
    label: str = ""
    help: str = ""
    entry: str = ""
    choices: tuple[str, ...] = ()
    # Of a number's control. Its type is the number's.
    step: float = 1
    most: int | None = None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -math.inf < value < math.inf


def _is_replay(value: Any) -> bool:
    texts = [*value, *value.values()] if isinstance(value, dict) else [None]
    return all(isinstance(text, str) and len(text) <= 2 * MAX_PROMPT_LENGTH for text in texts)


def _option(default: Any, *args: Any, **kwargs: Any) -> Any:
    start: dict[str, Any] = {"default_factory": default} if callable(default) else {"default": default}
    return field(**start, metadata={"declaration": Declaration(*args, **kwargs)})


def _choice(choices: tuple[str, ...], *args: str) -> Any:
    return _option(choices[0], choices.__contains__, f"one of {', '.join(choices)}", *args, choices=choices)


@dataclass(frozen=True)
class Options:
    enabled: bool = _option(False, lambda value: isinstance(value, bool), "true or false")
    method: str = _choice(
        ("auto", "paper", "search", "pe", "pe-anchor"),
        "Method",
        "Only auto tries again after a copy. The rest reproduce papers.",
        "method",
    )
    signal: str = _choice(
        ("auto", "magnitude", "masked"), "Signal", "The papers measure magnitude or masked (slow).", "signal"
    )
    false_alarms: float = _option(
        0.01,
        lambda value: _is_number(value) and 0 < value <= 0.5,
        "a number above 0 and at most 0.5",
        "False alarms",
        "The share of ordinary images that may be changed.",
        "false alarms",
        step=0.005,
    )
    threshold: float | None = _option(
        None,
        lambda value: value is None or (_is_number(value) and 0 < value < 1e9),
        "a positive number or null",
        "Fixed threshold",
        "For the prompt's score, in place of calibration. The picture is still checked.",
        "fixed threshold",
        step=0.05,
    )
    candidates: int = _option(
        25,
        lambda value: _is_number(value) and value in range(1, MAX_CANDIDATES + 1),
        f"a whole number from 1 to {MAX_CANDIDATES}",
        "Candidates",
        "The most alternatives to ask for.",
        "candidates",
        most=MAX_CANDIDATES,
    )
    # It stays out of infotext: a stranger's picture must not decide where prompts are sent.
    rewriter: str = _choice(("auto", "chat", "local", "edits"))
    on_risk: str = _choice(
        ("protect", "block", "report"),
        "When a prompt is memorized",
        "Protect draws a safe alternative. Block delivers nothing. Report only tells you.",
        "on risk",
    )
    # Alternatives from an earlier image, each under the fingerprint of the prompt that it stood in for.
    replay: Mapping[str, str] = _option(dict, _is_replay, "an object whose values are prompts")

    def __post_init__(self) -> None:
        for key, declared in DECLARED.items():
            if not declared.accepts(value := getattr(self, key)):
                raise BadOption(key, value)
        object.__setattr__(self, "candidates", int(self.candidates))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Options":
        for key in values:
            if key not in DECLARED:
                raise Refused(f"PRSS has no option {key!r:.60}. Its options are {', '.join(DECLARED)}.")
        return cls(**values)


DECLARED: dict[str, Declaration] = {option.name: option.metadata["declaration"] for option in fields(Options)}


def check_length(prompt: str) -> None:
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise Refused(f"PRSS checks prompts of up to {MAX_PROMPT_LENGTH:,} characters. This one has {len(prompt):,}.")
