"""The cards under a gallery. All are sent at once, and javascript/prss.js shows the selected image's."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import gradio as gr
from modules import infotext_utils, shared

from ....report import Report
from .. import prompts
from . import card, results

NONE_SELECTED = -1


def build(tab: str) -> Any:
    return gr.HTML(elem_id=f"{tab}_prss_cards", elem_classes="prss-cards", visible=False)


def connect(tab: str, page: Mapping[str, Any]) -> None:
    info, log = page[f"generation_info_{tab}"], page[f"html_log_{tab}"]
    inputs, outputs = [info, page[f"{tab}_gallery"], log], [page[f"{tab}_prss_cards"], log]
    info.change(partial(_update, tab), inputs, outputs, show_progress=False)


def _update(tab: str, info_json: str, pictures: Sequence[Any] | None, log: str) -> tuple[Any, Any]:
    info = json.loads(info_json) if info_json else {}
    parse = partial(infotext_utils.parse_generation_parameters, skip_fields=[])
    found = results.read(info, parse) if info else None
    if not found or not (found.images or found.grids or found.withheld):
        return gr.update(value="", visible=False), gr.update()

    first, count = info["index_of_first_image"], len(pictures or [])
    # Inpainting can follow each image with its mask and a composite, which have no infotext.
    stride = 1 + shared.opts.return_mask + shared.opts.return_mask_composite
    if tab != "img2img" or count < first + stride * (len(info["infotexts"]) - first):
        stride = 1
    render = partial(card.render, as_typed=partial(prompts.as_typed, styles=info["styles"]))
    slots = [(render(report), [first + stride * (place - first)]) for place, report in found.images.items()]
    reports = [*found.images.values(), *found.withheld.values()]
    if len(slots) == 1 and not found.grids:
        slots[0][1].append(NONE_SELECTED)
    else:
        slots.append((card.overview([report.verdict for report in reports]), [NONE_SELECTED, *found.grids]))

    shown = [f'<div data-images="{" ".join(map(str, places))}" hidden>{html}</div>' for html, places in slots]
    shown += [render(report, ("Image", number)) for number, report in found.withheld.items()]
    return gr.update(value="".join(shown), visible=True), _without_lines(log, reports)


def _without_lines(log: str, reports: Iterable[Report]) -> str:
    """Drops the job's one-line comments where a card says the same."""
    for summary in {report.summary for report in reports}:
        line = escape(f"{summary}\n").replace("\n", "<br>\n")
        log = re.sub(r"PRSS, image \d+ \(seed -?\d+\): " + re.escape(line), "", log)
    return log
