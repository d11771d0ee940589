"""Writes PRSS's entries into an image's parameters, and reads them back."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from ..options import Options
from ..report import Report

VERDICT = "PRSS"
REPORTS = "PRSS reports"
# The rewriter is left out: a stranger's picture must not decide where prompts are sent.
SETTINGS = {
    "method": "PRSS method",
    "signal": "PRSS signal",
    "false_alarms": "PRSS false alarms",
    "threshold": "PRSS fixed threshold",
    "candidates": "PRSS candidates",
    "on_risk": "PRSS on risk",
}
FIGURES = {"score": "PRSS score", "threshold": "PRSS threshold", "magnitude": "PRSS m"}
STAGES = {"base": "PRSS", "refiner": "PRSS refiner", "hires": "PRSS hires", "hires refiner": "PRSS hires refiner"}
NOTE = "PRSS note"
PER_IMAGE = [VERDICT, *FIGURES.values(), *(f"{s} {key}" for s in STAGES.values() for key in ("prompt", "source")), NOTE]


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
        found |= {f"{STAGES[used.stage]} prompt": used.prompt, f"{STAGES[used.stage]} source": used.source}
    return found


def per_image(report_for: Callable[[int, bool], Report | None]) -> dict[str, Callable[..., str | None]]:
    """The host calls these for each infotext. Its index counts within the job if it passes the job's seeds."""

    def value(key: str, /, p: Any, index: int, all_seeds: list[int], use_main_prompt: bool, **_: Any) -> str | None:
        return entries(None if use_main_prompt else report_for(index, all_seeds is p.all_seeds)).get(key)

    return {key: partial(value, key) for key in PER_IMAGE}


def structured(reports: list[Report]) -> dict[str, Any]:
    return {REPORTS: [asdict(report) for report in reports]}


def pasted_replay(params: Mapping[str, Any]) -> dict[str, str]:
    pairs = ((params.get(f"{stage} source"), params.get(f"{stage} prompt")) for stage in STAGES.values())
    return {source: prompt for source, prompt in pairs if source and prompt}
