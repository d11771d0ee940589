"""The body of `POST /prss/v1/audit`, its limits, and its answer."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import Refused
from .entries import Entry, checked
from .ranking import Audit

ROUTE = "/prss/v1/audit"
MOST_PROMPTS = 10_000
MOST_BYTES = 8 * 2**20
SIDES = range(64, 2049, 8)
OPTIONS = ("signal", "false_alarms", "threshold")
KEYS = ("prompts", "width", "height", *OPTIONS)


class AuditRequest(NamedTuple):
    entries: list[Entry]
    size: tuple[int, int]
    options: dict[str, Any]


def check_size(width: Any, height: Any, names: Sequence[str] = ("'width'", "'height'")) -> tuple[int, int]:
    for name, side in zip(names, (width, height), strict=True):
        if type(side) not in (int, float) or side not in SIDES:
            raise Refused(f"{name} must be a multiple of 8 from {SIDES[0]} to {SIDES[-1]}, not {side!r:.60}.")
    return int(width), int(height)


def parse_request(body: bytes) -> AuditRequest:
    if len(body) > MOST_BYTES:
        raise Refused(f"An audit request may have {MOST_BYTES // 2**20} MB. Send the prompts in several.")
    try:
        values = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The request is not JSON: {error}.") from None
    if not isinstance(values, dict) or not isinstance(prompts := values.get("prompts", []), list):
        raise Refused("An audit request is an object whose 'prompts' is a list of texts.")
    for key in values:
        if key not in KEYS:
            raise Refused(f"An audit request has no key {key!r:.60}. Its keys are {', '.join(KEYS)}.")
    if not 0 < len(prompts) <= MOST_PROMPTS:
        raise Refused(f"'prompts' must hold 1 to {MOST_PROMPTS:,} prompts, not {len(prompts):,}.")
    return AuditRequest(
        [checked(prompt, f"prompts[{place}]") for place, prompt in enumerate(prompts)],
        check_size(values.get("width", 512), values.get("height", 512)),
        {key: values[key] for key in OPTIONS if key in values},
    )


def answer(audit: Audit) -> dict[str, Any]:
    results = [result._asdict() for result, _ in audit.scored()]
    return {"results": results, "complete": audit.is_complete, "notes": sorted(audit.notes), **audit.about}
