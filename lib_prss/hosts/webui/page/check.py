"""Check prompt: the card for what is on the page, with no image made."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gradio as gr
from modules import processing, rng

from ....engine.forecast import forecast
from ....model.batching import Predictor
from ....model.probe import Probe
from ....model.protocol import latent_shape
from ....options import check_length
from .. import arguments, prompts, services, standby
from . import card, task

PAGE_FIELDS = ("prompt", "styles", "width", "height", "seed")


def build(tab: str) -> None:
    gr.Button("Check prompt", elem_id=f"{tab}_prss_check", tooltip="Judge the prompt without making an image.")
    gr.HTML(elem_id=f"{tab}_prss_checked", elem_classes="prss-outcome")


def connect(tab: str, page: Mapping[str, Any], controls: Sequence[Any]) -> None:
    button = page[f"{tab}_prss_check"]
    # The script puts a task's id in the button's place.
    inputs = [button, *(page[f"{tab}_{name}"] for name in PAGE_FIELDS), *controls]
    start = f"(...values) => prss.startCheck('{tab}', values)"
    button.click(_on_click, inputs, page[f"{tab}_prss_checked"], _js=start, show_progress=False)


def _on_click(task_id: str, *values: Any) -> str:
    return task.run(task_id, "PRSS check", partial(_check, *values))


def _check(typed: str, styles: Sequence[str], width: int, height: int, seed: Any, *controls: Any) -> str:
    guard = services.make_guard(arguments.read_options(controls))
    prompt, seed = prompts.as_sampled(typed, styles), int(processing.get_fixed_seed(seed))
    check_length(prompt)
    with standby.standby_model(width, height, prompt) as model:
        noise = rng.ImageRNG(latent_shape(width, height), [seed]).next()[0]
        report = forecast(guard, Probe.first_step(Predictor(model), noise), prompt)
    return card.render(report, ("Seed", seed), checked=True, as_typed=partial(prompts.as_typed, styles=styles))
