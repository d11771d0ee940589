"""The accordion in txt2img and img2img."""

from collections.abc import Callable
from typing import Any

import gradio as gr
from modules.ui_components import InputAccordion

from ....options import DECLARED, Options
from ..arguments import CONTROLS, is_forced
from . import check


def build(tab: str) -> dict[str, Any]:
    """The controls, in the order of the Script's arguments."""
    controls: dict[str, Any] = {}

    def add(key: str, component: Callable[..., Any]) -> None:
        declared, default = DECLARED[key], getattr(Options, key)
        kwargs: dict[str, Any] = {"choices": list(declared.choices)} if declared.choices else {"step": declared.step}
        kwargs |= {"minimum": 1, "maximum": declared.most} if declared.most else {}
        info = declared.help if default is not None else f"{declared.help} 0 is off."
        controls[key] = component(
            value=default or 0.0, label=declared.label, info=info, elem_id=f"{tab}_prss_{key}", **kwargs
        )

    # The host keeps defaults by label, so the forced tick does not outlast the flag.
    forced = is_forced()
    label = "PRSS (always on)" if forced else "PRSS"
    with InputAccordion(forced, label=label, elem_id=f"{tab}_prss") as controls["enabled"]:
        if forced:
            gr.Markdown("The operator of this WebUI runs PRSS on every job. Only choosing block changes anything.")
        else:
            gr.Markdown("Keeps the model from reproducing its training images. Every picture is checked.")
        add("on_risk", gr.Radio)
        check.build(tab)
        with gr.Accordion("Advanced", open=False, visible=not forced, elem_id=f"{tab}_prss_advanced"):
            with gr.Row():
                add("method", gr.Dropdown)
                add("signal", gr.Dropdown)
            with gr.Row():
                add("false_alarms", gr.Number)
                add("threshold", gr.Number)
            add("candidates", gr.Slider)
        controls["replay"] = gr.Textbox("", label="PRSS replay", visible=False)
    return {key: controls[key] for key in CONTROLS}
