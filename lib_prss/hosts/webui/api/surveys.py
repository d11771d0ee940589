"""What each survey's route does with a request's body."""

from collections.abc import Iterator
from typing import Any

from ....audit import request
from ....audit.comparison import Comparison
from ....audit.export import as_json
from ....audit.overfit import WEIGHTS, Overfit
from ....audit.ranking import Audit
from ....audit.recollection import Recollection
from ....audit.request import SIZE, options_in, parse_pictures
from ....audit.survey import Survey
from ....errors import Refused
from .. import references
from ..surveying import Turns, find_loras

RECALL_KEYS, PICTURE_KEYS = (*SIZE, "false_alarms"), ("prompt", *SIZE)


def _finish(survey: Survey, work: Iterator[None]) -> None:
    """Results go by their place in the request, so one that cannot be given stops them all."""
    for _ in work:
        if survey.failed:
            raise Refused(survey.omissions[-1].message)


def audit_prompts(body: bytes) -> dict[str, Any]:
    """Scores `{"prompts": [...], "width": 512, "height": 512}` on the loaded checkpoint, without drawing."""
    entries, size, options = request.parse_request(body)
    audit = Audit.of(entries)
    _finish(audit, Turns().audit(audit, size, options))
    return request.answer(audit)


def recall_pictures(body: bytes) -> dict[str, Any]:
    """Says whether the loaded checkpoint recalls each of `{"pictures": [{"image": base64, "prompt": "..."}]}`."""
    pictures, values = parse_pictures(body, RECALL_KEYS, (*PICTURE_KEYS, "restored"))
    survey = Recollection(pictures, illustrates=False)
    _finish(survey, Turns().recall(survey, options_in(values)))
    return request.pictures_answer(survey)


def report_overfit(body: bytes) -> dict[str, Any]:
    """Finds the epoch to keep, from `{"pictures": [...], "loras": ["name"], "weights": [1, 0.8, 0.6]}`."""
    pictures, values = parse_pictures(body, ("loras", "weights", *RECALL_KEYS), PICTURE_KEYS)
    loras, weights = values.get("loras", []), values.get("weights", list(WEIGHTS))
    if not isinstance(weights, list) or not isinstance(loras, list) or not all(isinstance(x, str) for x in loras):
        raise Refused("'loras' must be a list of names, and 'weights' a list of numbers.")
    report = Overfit.of_run(pictures, find_loras(loras), weights)
    report.illustrates = False
    _finish(report, Turns().recall(report, options_in(values)))
    return as_json(report)


def compare_pictures(body: bytes) -> dict[str, Any]:
    """Compares `{"pictures": [{"image": base64}]}` with the reference pictures that Settings names."""
    pictures, _ = parse_pictures(body)
    if not (folder := references.chosen_folder()):
        raise Refused("No folder of reference pictures is named in Settings.")
    survey = Comparison.of(pictures, None if references.are_private() else folder)
    _finish(survey, Turns().compare(survey, folder))
    return request.comparison_answer(survey)
