"""The bodies of the surveys' routes, their limits, and their answers."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import Refused
from .comparison import Comparison
from .entries import Entry, Picture, checked
from .ranking import Audit
from .recollection import Recalled, Recollection
from .survey import Survey

ROUTE, PICTURES_ROUTE, OVERFIT_ROUTE, COMPARE_ROUTE = (
    f"/prss/v1/{name}" for name in ("audit", "pictures", "overfit", "compare")
)
MOST_PROMPTS, MOST_BYTES = 10_000, 8 * 2**20
MOST_PICTURES, MOST_PICTURE_BYTES = 1_000, 256 * 2**20
SIDES = range(64, 2049, 8)
OPTIONS = ("signal", "false_alarms", "threshold")
SIZE = ("width", "height")


class AuditRequest(NamedTuple):
    entries: list[Entry]
    size: tuple[int, int]
    options: dict[str, Any]


def check_size(width: Any, height: Any, names: Sequence[str] = ("'width'", "'height'")) -> tuple[int, int]:
    for name, side in zip(names, (width, height), strict=True):
        if type(side) not in (int, float) or side not in SIDES:
            raise Refused(f"{name} must be a multiple of 8 from {SIDES[0]} to {SIDES[-1]}, not {side!r:.60}.")
    return int(width), int(height)


def _check_keys(values: Any, keys: Sequence[str], what: str) -> None:
    if not isinstance(values, dict):
        raise Refused(f"{what} must be an object with the key {keys[0]!r}.")
    for key in values:
        if key not in keys:
            raise Refused(f"{what} has no key {key!r:.60}. Its keys are {', '.join(keys)}.")


def _parse(body: bytes, keys: Sequence[str], most_items: int, most_bytes: int) -> dict[str, Any]:
    """The first key holds the list to work on."""
    if len(body) > most_bytes:
        raise Refused(f"A request may have {most_bytes // 2**20} MB. Send the {keys[0]} in several.")
    try:
        values: dict[str, Any] = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The request is not JSON: {error}.") from None
    _check_keys(values, keys, "The request")
    if not isinstance(items := values.get(keys[0], []), list):
        raise Refused(f"{keys[0]!r} must be a list.")
    if not 0 < len(items) <= most_items:
        raise Refused(f"{keys[0]!r} must hold 1 to {most_items:,} {keys[0]}, not {len(items):,}.")
    return values


def options_in(values: dict[str, Any]) -> dict[str, Any]:
    return {key: values[key] for key in OPTIONS if key in values}


def parse_request(body: bytes) -> AuditRequest:
    values = _parse(body, ("prompts", *SIZE, *OPTIONS), MOST_PROMPTS, MOST_BYTES)
    return AuditRequest(
        [checked(prompt, f"prompts[{place}]") for place, prompt in enumerate(values["prompts"])],
        check_size(values.get("width", 512), values.get("height", 512)),
        options_in(values),
    )


def _picture(item: Any, name: str, request: dict[str, Any], keys: Sequence[str]) -> Picture:
    _check_keys(item, keys, name)
    try:
        # The WebUI's own routes take a data URL too. They would also fetch an address, and these do not.
        content = b64decode("".join(item["image"].split(";base64,")[-1].split()), validate=True)
    except (KeyError, AttributeError, ValueError):
        raise Refused(f"{name} needs an 'image' in base64.") from None
    prompt = checked(item.get("prompt"), name).prompt if "prompt" in keys else ""
    sides = [item.get(side, request.get(side)) for side in SIZE]
    size = None if sides == [None, None] else check_size(*sides)
    return Picture(name, content, prompt, size, restored=item.get("restored") is True)


def parse_pictures(body: bytes, keys: Sequence[str] = (), own_keys: Sequence[str] = ()) -> tuple[list[Picture], Any]:
    """The pictures, and the whole request. It may have `keys`, and each picture `own_keys`."""
    values = _parse(body, ("pictures", *keys), MOST_PICTURES, MOST_PICTURE_BYTES)
    items = enumerate(values["pictures"])
    return [_picture(item, f"pictures[{place}]", values, ("image", *own_keys)) for place, item in items], values


def _answer(survey: Survey, results: list[dict[str, Any]]) -> dict[str, Any]:
    return {"results": results, "complete": survey.is_complete, "notes": sorted(survey.notes), **survey.about}


def answer(audit: Audit) -> dict[str, Any]:
    return _answer(audit, [result._asdict() for result, _ in audit.scored()])


def _recalled(result: Recalled) -> dict[str, Any]:
    figures = {"score": result.score, "threshold": result.threshold, "flagged": result.flagged}
    return {**figures, "restored": b64encode(result.restored).decode()} if result.restored else figures


def _in_order(survey: Survey) -> list[Any]:
    """Results go by their place, so they end where the first is missing."""
    found = [survey.results.get(picture) for picture in survey.questions]
    return found[: found.index(None)] if None in found else found


def pictures_answer(survey: Recollection) -> dict[str, Any]:
    return _answer(survey, [_recalled(result) for result in _in_order(survey)])


def comparison_answer(survey: Comparison) -> dict[str, Any]:
    rows = survey.rows()[: len(_in_order(survey))]
    results = [{"reference": r.reference, "similarity": r.similarity, "match": r.match} for r in rows]
    return {**_answer(survey, results), "faults": survey.faults}
