"""Check prompt: the card for what is on the page, with no image made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr
from modules import processing, rng

from ....engine.forecast import forecast
from ....engine.guard import Guard
from ....errors import Refused
from ....model.batching import Predictor
from ....model.probe import Probe
from ....model.protocol import latent_shape
from ....options import check_length
from ....report import Report
from .. import arguments, prompts, services, standby
from . import card, task

PAGE_FIELDS = ("prompt", "styles", "width", "height", "seed")
HIRES_FIELDS = ("txt2img_hr-checkbox", "hires_prompt")
NOT_TICKED = "PRSS is not ticked, so Generate will check nothing."


def build(tab: str) -> None:
    gr.Button("Check prompt", elem_id=f"{tab}_prss_check", tooltip="Judge the prompt without making an image.")
    gr.HTML(elem_id=f"{tab}_prss_checked", elem_classes="prss-outcome")


def connect(tab: str, page: Mapping[str, Any], controls: Sequence[Any]) -> None:
    button = page[f"{tab}_prss_check"]
    hires = [page[name] for name in HIRES_FIELDS] if tab == "txt2img" else []
    # The script puts a task's id in the button's place.
    inputs = [button, *(page[f"{tab}_{name}"] for name in PAGE_FIELDS), *hires, *controls]
    start = f"(...values) => prssCheck.start('{tab}', values)"
    button.click(partial(_on_click, bool(hires)), inputs, page[f"{tab}_prss_checked"], _js=start, show_progress=False)


def _on_click(has_hires: bool, task_id: str, *values: Any) -> str:
    if not has_hires:  # gradio 4 would misplace a State's value, since the script returns the outputs too
        values = (*values[: len(PAGE_FIELDS)], False, "", *values[len(PAGE_FIELDS) :])
    return task.run(task_id, "PRSS check", partial(_check, *values))


def _forecast(guard: Guard, size: tuple[int, int], seed: int, prompt: str, hires_prompt: str | None = None) -> Report:
    check_length(judged := hires_prompt or prompt)
    with standby.standby_model(*size, judged) as model:
        if missing := standby.missing_loras(model, judged):
            raise Refused(
                f'The LoRA "{missing[0]}" was not found, or is for another kind of model. Nothing was checked.'
            )
        noise = rng.ImageRNG(latent_shape(*size), [seed]).next()[0]
        return forecast(guard, Probe.first_step(Predictor(model), noise), prompt, hires_prompt)


def _check(
    typed: str, styles: Sequence[str], width: int, height: int, seed: Any, hires: bool, typed_hires: str, *controls: Any
) -> str:
    guard = services.make_guard(arguments.read_options(controls))
    prompt, seed = prompts.as_sampled(typed, styles), int(processing.get_fixed_seed(seed))
    reports = [_forecast(guard, (width, height), seed, prompt)]
    if hires and typed_hires and (hires_prompt := prompts.as_sampled(typed_hires, styles)) != prompt:
        reports = [replace(reports[0], hires_prompt=hires_prompt)]
        reports.append(_forecast(guard, (width, height), seed, prompt, hires_prompt))
    render = partial(card.render, checked=True, as_typed=partial(prompts.as_typed, styles=styles))
    shown = [report for report in reports if report.verdict != "safe"] or reports[:1]
    warning = "" if guard.options.enabled else card.message(NOT_TICKED)
    return "".join(render(report, [("Seed", str(seed))]) for report in shown) + warning
