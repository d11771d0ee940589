"""Turns a Script's arguments into options. The page sends one for each control; the API sends one object."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from modules import shared

from ...errors import Refused
from ...options import BadOption, Options

CONTROLS = ("enabled", "on_risk", "method", "signal", "false_alarms", "threshold", "candidates", "replay")


def _forced() -> dict[str, Any] | None:
    return getattr(shared.cmd_opts, "prss_force", None)


def is_forced() -> bool:
    return _forced() is not None


def is_plainly_off(args: Sequence[Any]) -> bool:
    return not is_forced() and (not args or args[0] is False or args[0] is None)


def _requested(args: Sequence[Any], axes: Mapping[str, Any]) -> Options:
    values = {key: value for key, value in zip(CONTROLS, args, strict=False) if value is not None}
    # On the page, 0 stands for no fixed threshold, and the replay is text.
    values["threshold"] = values.get("threshold") or None
    try:
        values["replay"] = json.loads(values.get("replay") or "{}")
    except (TypeError, ValueError):
        raise Refused("PRSS option 'replay' must be a JSON object.") from None
    # The controls beside an API object hold defaults, or what the request's infotext set.
    if isinstance(sent := values.get("enabled"), dict):
        values |= {"enabled": bool(sent), **sent}  # whoever sends an option expects it to act
    # An X/Y/Z axis outranks both, and switches PRSS on.
    if axes:
        values |= {"enabled": True, **axes}
    if axes.get("threshold") == 0:
        values["threshold"] = None
    return Options.parse(values) if isinstance(sent, dict) else from_controls(values)


def from_controls(values: Mapping[str, Any]) -> Options:
    try:
        return Options.parse(values)
    except BadOption as error:
        raise Refused(error.on_page) from None


def read_options(args: Sequence[Any], axes: Mapping[str, Any] | None = None) -> Options:
    requested, forced = _requested(args, axes or {}), _forced()
    if forced is None:
        return requested
    options = Options.parse({**forced, "enabled": True, "replay": requested.replay})
    return replace(options, on_risk="block") if requested.on_risk == "block" else options
