"""Works out from a run's generation info which report belongs to which infotext."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from ....audit.inputs import prompt_in_parameters
from ....report import Alternative, Report, Trial, Verdict
from .. import infotext


@dataclass(frozen=True)
class Results:
    # Each by its place among the infotexts. A picture that PRSS never saw is in neither.
    images: dict[int, Report]
    grids: list[int]
    # By their number in the job, from 1.
    withheld: dict[int, Report]


def _from_json(values: Mapping[str, Any]) -> Report:
    alternatives = [Alternative(**used) for used in values["alternatives"]]
    return Report(**{**values, "alternatives": alternatives, "trials": [Trial(**trial) for trial in values["trials"]]})


def _alternative(stage: str, params: Mapping[str, Any]) -> Alternative:
    label = infotext.STAGES[stage]
    changes: dict[str, Any] = {key: float(value) for key, value in infotext.changes(params, stage).items()}
    return Alternative(stage, params.get(f"{label} prompt", ""), math.nan, False, params[f"{label} source"], **changes)


def _from_infotext(text: str, params: Mapping[str, Any]) -> Report:
    """Infotext keeps no triggers, trials or map, and no score for an alternative."""
    prompt = prompt_in_parameters(text)
    figures: dict[str, Any] = {key: float(params[label]) for key, label in infotext.FIGURES.items() if label in params}
    alternatives = [
        _alternative(stage, params) for stage, label in infotext.STAGES.items() if f"{label} source" in params
    ]
    note = params.get(infotext.NOTE)
    return Report(params[infotext.VERDICT], prompt, **figures, alternatives=alternatives, note=note)


def _describes(report: Report, params: Mapping[str, Any]) -> bool:
    entries = infotext.entries(report)
    return all((entries.get(key) or "").strip() == params.get(key, "").strip() for key in infotext.PER_IMAGE)


def read(info: Mapping[str, Any], parse: Callable[[str], Mapping[str, Any]]) -> Results:
    texts, first = [text or "" for text in info["infotexts"]], info["index_of_first_image"]
    reports = [_from_json(values) for values in info["extra_generation_params"].get(infotext.REPORTS, [])]
    delivered = dict(enumerate((report for report in reports if report.verdict != "withheld"), first))
    # A script that runs many jobs hands on the reports of its first, or none.
    if first + len(delivered) != len(texts):
        reports, delivered = [], {}
    # Loopback and its like give every picture the first one's infotext.
    is_shared = not delivered and len(texts) > 1 and len(set(texts)) == 1
    images, grids = {}, []
    for place, text in enumerate(texts):
        params = parse(text) if infotext.VERDICT in text and not is_shared else {}
        if infotext.VERDICT not in params:
            continue
        if place < first or params[infotext.VERDICT] not in get_args(Verdict):
            grids.append(place)
        elif place in delivered and _describes(delivered[place], params):
            images[place] = delivered[place]
        else:
            images[place] = _from_infotext(text, params)
    withheld = {number: report for number, report in enumerate(reports, 1) if report.verdict == "withheld"}
    return Results(images, grids, withheld)
