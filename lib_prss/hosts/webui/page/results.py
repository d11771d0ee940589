"""Works out from a run's generation info which report belongs to which infotext."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from ....audit.pictures import prompt_in_parameters
from ....report import Alternative, Report, Trial, Verdict
from .. import infotext
from ..outcome import Outcome


@dataclass(frozen=True)
class Results:
    # Each by its place among the infotexts. A picture that PRSS never saw is in neither.
    images: dict[int, Report]
    grids: list[int]
    # Withheld, refused, or only in a grid.
    unseen: list[Outcome]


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
    figures |= {"note": params.get(infotext.NOTE), "hires_prompt": params.get("Hires prompt") or None}
    return Report(params[infotext.VERDICT], prompt, **figures, alternatives=alternatives)


def _describes(report: Report, params: Mapping[str, Any]) -> bool:
    entries = infotext.entries(report)
    return all((entries.get(key) or "").strip() == params.get(key, "").strip() for key in infotext.PER_IMAGE)


def _described(outcomes: Sequence[Outcome], params: Mapping[str, Any]) -> list[Outcome]:
    return [each for each in outcomes if isinstance(each.report, Report) and _describes(each.report, params)]


def read(
    info: Mapping[str, Any],
    parse: Callable[[str], Mapping[str, Any]],
    outcomes: Sequence[Outcome] = (),
    count: int | None = None,
) -> Results:
    """`outcomes` are the latest run's. `count` is the number of pictures, which a plot may have fewer of than texts."""
    texts, first = [text or "" for text in info["infotexts"]][:count], info["index_of_first_image"]
    # The hires button leaves the pictures and the reports of the run before it.
    earlier = [Outcome(_from_json(values)) for values in info["extra_generation_params"].get(infotext.REPORTS, [])]
    unseen = list(outcomes)
    parsed = [parse(text) if infotext.VERDICT in text else {} for text in texts]
    # Loopback and its like give every picture the first one's infotext.
    is_shared = len(set(texts)) == 1 < len(texts) and len(_described(unseen or earlier, parsed[0])) < len(texts) - first
    images, grids = {}, []
    for place, (text, params) in enumerate(zip(texts, parsed, strict=True)):
        if infotext.VERDICT not in params:
            continue
        if is_shared or place < first or params[infotext.VERDICT] not in get_args(Verdict):
            grids.append(place)
            continue
        if own := _described(unseen, params):
            unseen.remove(own[0])
        report = next((outcome.report for outcome in own or _described(earlier, params)), None)
        images[place] = report if isinstance(report, Report) else _from_infotext(text, params)
    return Results(images, grids, unseen)
