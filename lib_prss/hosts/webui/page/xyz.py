"""Axes for the X/Y/Z plot script."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from ....errors import Refused
from ....options import DECLARED
from .. import arguments
from ..host_scripts import host_script

AXES = ("method", "signal", "threshold", "false_alarms")


def chosen(p: Any) -> dict[str, Any]:
    """What the axes set for this cell."""
    return getattr(p, "prss_axes", {})


def _apply(key: str, p: Any, value: Any, _values: Any) -> None:
    p.prss_axes = {**chosen(p), key: value}


def _confirm(key: str, _p: Any, values: Iterable[Any]) -> None:
    """The script swallows what a cell raises, so bad values are refused before it starts."""
    if arguments.is_forced():
        raise Refused("The operator of this WebUI has fixed PRSS's settings, so a plot cannot vary them.")
    for value in values:
        arguments.read_options([], {key: value})


def add_axes() -> None:
    if not (script := host_script("xyz_grid.py")):
        return
    for key in AXES:
        label, offered = f"[PRSS] {DECLARED[key].label}", list(DECLARED[key].choices)
        kind, choices = (str, offered.copy) if offered else (float, None)
        axis = script.AxisOption(label, kind, partial(_apply, key), confirm=partial(_confirm, key), choices=choices)
        script.axis_options.append(axis)
