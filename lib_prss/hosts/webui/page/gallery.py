"""The cards under a gallery. All are sent at once, and javascript/prss_cards.js shows the selected image's."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import gradio as gr
from modules import infotext_utils, progress, shared

from ....errors import Withheld
from ....report import Report
from .. import prompts, runs
from . import card, results, unseen

NONE_SELECTED = -1
# What a run that raised leaves.
NO_INFO: dict[str, Any] = {"infotexts": [], "index_of_first_image": 0, "extra_generation_params": {}, "styles": []}


def build(tab: str) -> Any:
    return gr.HTML(elem_id=f"{tab}_prss_cards", elem_classes="prss-cards", visible=False)


def connect(tab: str, page: Mapping[str, Any]) -> None:
    info, log = page[f"generation_info_{tab}"], page[f"html_log_{tab}"]
    # The script puts the task's id in the last place.
    inputs, outputs = [info, page[f"{tab}_gallery"], log, log], [page[f"{tab}_prss_cards"], log]
    # The forks let a finished component take gradio 3's name for this, and `info` is still being made.
    keyword = "_js" if gr.__version__.startswith("3.") else "js"
    with_task = {keyword: f"(info, pictures, log) => [info, pictures, log, prssCards.tasks.{tab}]"}
    for changed in (info, log):  # after two errors in a row, the info is as it was
        changed.change(partial(_update, tab), inputs, outputs, show_progress=False, **with_task)


def _update(tab: str, info_json: str, pictures: Sequence[Any] | None, log: str, task: str) -> tuple[Any, Any]:
    if task == progress.current_task or task in progress.pending_tasks:
        return gr.update(), gr.update()
    info, count, outcomes = json.loads(info_json) if info_json else NO_INFO, len(pictures or []), runs.outcomes_of(task)
    found = results.read(info, partial(infotext_utils.parse_generation_parameters, skip_fields=[]), outcomes, count)
    if not (found.images or found.grids or found.unseen):
        return gr.update(value="", visible=False), gr.update()

    first = info["index_of_first_image"]
    # Inpainting can follow each image with its mask and a composite, which have no infotext.
    stride = 1 + shared.opts.return_mask + shared.opts.return_mask_composite
    if tab != "img2img" or count < first + stride * (len(info["infotexts"]) - first):
        stride = 1
    render = partial(card.render, as_typed=partial(prompts.as_typed, styles=info["styles"]))
    slots = [(render(report), [first + stride * (place - first)]) for place, report in found.images.items()]
    if len(slots) == 1 and not found.grids:
        slots[0][1].append(NONE_SELECTED)
    elif slots or found.grids:
        verdicts = [each.verdict for group in (found.images.values(), found.unseen) for each in group]
        slots.append((card.overview(verdicts), [NONE_SELECTED, *found.grids]))

    shown = [f'<div data-images="{" ".join(map(str, places))}" hidden>{html}</div>' for html, places in slots]
    is_plot = any(outcome.is_cell for outcome in outcomes)
    shown += unseen.cards(found.unseen, is_plot, any((outcome.image or 0) > 1 for outcome in outcomes), render)
    reports = [*found.images.values(), *(o.report for o in found.unseen if isinstance(o.report, Report))]
    html, shorter = f'<div data-task="{escape(task)}" hidden>{"".join(shown)}</div>', _without_lines(log, reports)
    return gr.update(value=html, visible=bool(shown)), gr.update() if shorter == log else shorter


def _without_lines(log: str, reports: Iterable[Report]) -> str:
    """Drops the job's one-line comments, and its error line, where a card says the same."""
    for report in reports:
        line = escape(f"{report.summary}\n").replace("\n", "<br>\n")
        log = re.sub(r"PRSS, image \d+ \(seed -?\d+\): " + re.escape(line), "", log)
        if report.verdict == "withheld":
            log = re.sub(rf"<div class='error'>{Withheld.__name__}: [^<]*</div>", "", log)
    return log
