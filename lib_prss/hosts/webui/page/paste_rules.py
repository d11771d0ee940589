"""What pasted parameters may change in the page's controls. They never switch PRSS off, or loosen it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ....options import DECLARED, Options

LOOSEST_FIRST = ("report", "protect", "block")
# In the order of the page.
SETTINGS = ("on_risk", "method", "signal", "false_alarms", "threshold", "candidates")


def as_control(key: str, value: Any) -> Any:
    """The value in its control's type, or None if it is not valid. There, 0 stands for no fixed threshold."""
    default = getattr(Options, key) or 0.0
    try:
        typed = type(default)(default if value is None else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return typed if typed == default or DECLARED[key].accepts(typed) else None


def _is_as_strict(key: str, new: Any, old: Mapping[str, Any], offered: Mapping[str, Any]) -> bool:
    if key == "on_risk":
        return LOOSEST_FIRST.index(new) >= LOOSEST_FIRST.index(old[key])
    if key == "method":
        return bool(new == Options.method)
    if key == "signal":  # a fixed threshold is in its signal's units
        return new == Options.signal and not old["threshold"]
    if key == "false_alarms":
        return bool(new >= old[key])
    if key == "threshold":  # it cannot be compared with a calibrated one
        return 0 < new <= old[key] and offered["signal"] == old["signal"]
    return True


def _shown(key: str, value: Any) -> str:
    return value if isinstance(value, str) else "off" if key == "threshold" and not value else f"{value:g}"


@dataclass
class Paste:
    changed: dict[str, Any] = field(default_factory=dict)
    looser: dict[str, Any] = field(default_factory=dict)
    invalid: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        def listed(values: Mapping[str, Any]) -> str:
            return ", ".join(f"{DECLARED[k].label}: {_shown(k, values[k])}" for k in SETTINGS if k in values)

        invalid = ", ".join(DECLARED[key].label for key in self.invalid)
        lines = {
            "PRSS was switched on.": "enabled" in self.changed,
            f"Changed to {listed(self.changed)}.": listed(self.changed),
            f"Left out, as it could protect less: {listed(self.looser)}. You can set it yourself.": self.looser,
            f"Left out, as the value is not valid: {invalid}.": invalid,
        }
        return [line for line, applies in lines.items() if applies]


def merge(current: Mapping[str, Any], offered: Mapping[str, Any]) -> Paste:
    """A setting that is not offered counts as its default, since infotext leaves those out."""
    paste = Paste()
    if offered.get("enabled") is not True:
        return paste
    if not current["enabled"]:
        paste.changed["enabled"] = True
    new = {key: as_control(key, offered.get(key)) for key in SETTINGS}
    old = {key: as_control(key, current[key]) or as_control(key, None) for key in SETTINGS}
    for key, value in new.items():
        if value is None:
            paste.invalid.append(key)
        elif value != old[key]:
            (paste.changed if _is_as_strict(key, value, old, new) else paste.looser)[key] = value
    return paste
