"""Writes PRSS's entries into an image's parameters, and reads them back."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from ...options import DECLARED, Options
from ...report import Alternative, Report

VERDICT = "PRSS"
REPORTS = "PRSS reports"
SETTINGS = {key: f"PRSS {declared.entry}" for key, declared in DECLARED.items() if declared.entry}
FIGURES = {
    "score": "PRSS score",
    "threshold": "PRSS threshold",
    "magnitude": "PRSS m",
    "recall": "PRSS recall",
    "recall_threshold": "PRSS recall limit",
    "reference_similarity": "PRSS reference",
    "reference_threshold": "PRSS reference limit",
}
STAGES = {"base": "PRSS", "refiner": "PRSS refiner", "hires": "PRSS hires", "hires refiner": "PRSS hires refiner"}
# An alternative's fields beside its words. Each is written, as a number, only where it is not the default.
CHANGES = {
    "blend": "blend",
    "lora_share": "LoRA share",
    "drops_negative": "drops negative",
    "seed": "seed",
    "anchored": "anchored",
    "softened": "softened",
}
NOTE = "PRSS note"
PER_STAGE = ("prompt", "source", *CHANGES.values())
PER_IMAGE = [VERDICT, *FIGURES.values(), *(f"{stage} {key}" for stage in STAGES.values() for key in PER_STAGE), NOTE]


def without_ours(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key not in (*PER_IMAGE, *SETTINGS.values(), REPORTS)}


def settings(options: Options) -> dict[str, Any]:
    """What holds for a whole job: that PRSS was on, and the options that differ from the defaults."""
    changed = {
        label: value for key, label in SETTINGS.items() if (value := getattr(options, key)) != getattr(Options, key)
    }
    return {VERDICT: "on", **changed}


def entries(report: Report | None) -> dict[str, str | None]:
    if report is None:
        return {VERDICT: "on"}
    found: dict[str, str | None] = {VERDICT: report.verdict, NOTE: report.note}
    found |= {label: f"{value:.5g}" for key, label in FIGURES.items() if (value := getattr(report, key)) is not None}
    for used in report.alternatives:
        stage = STAGES[used.stage]
        found |= {f"{stage} prompt": used.prompt, f"{stage} source": used.source}
        for key, label in CHANGES.items():
            if (value := getattr(used, key)) != getattr(Alternative, key, False):
                found[f"{stage} {label}"] = f"{value:.10g}"
    return found


def per_image(report_for: Callable[[int, bool], Report | None]) -> dict[str, Callable[..., str | None]]:
    """The host calls these for each infotext. Its index counts within the job if it passes the job's seeds."""

    def value(key: str, /, p: Any, index: int, all_seeds: list[int], use_main_prompt: bool, **_: Any) -> str | None:
        return entries(None if use_main_prompt else report_for(index, all_seeds is p.all_seeds)).get(key)

    return {key: partial(value, key) for key in PER_IMAGE}


def structured(reports: list[Report]) -> dict[str, Any]:
    return {REPORTS: [asdict(report) for report in reports]}


def changes(params: Mapping[str, Any], stage: str) -> dict[str, str]:
    return {key: params[entry] for key, label in CHANGES.items() if (entry := f"{STAGES[stage]} {label}") in params}


def pasted_replay(params: Mapping[str, Any]) -> dict[str, str]:
    replay = {}
    for stage, label in STAGES.items():
        if source := params.get(f"{label} source"):
            # The host leaves out an entry that is empty.
            replay[source] = params.get(f"{label} prompt", "")
            replay |= {f"{source} {key}": value for key, value in changes(params, stage).items()}
    return replay
