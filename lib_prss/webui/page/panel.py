"""The accordion in txt2img and img2img."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gradio as gr
from modules.ui_components import InputAccordion

from ...options import CHOICES, MAX_CANDIDATES, Options
from .. import infotext
from ..arguments import CONTROLS, is_forced
from . import check


def build(tab: str) -> dict[str, Any]:
    """The controls, in the order of the Script's arguments."""
    controls: dict[str, Any] = {}

    def add(key: str, component: Callable[..., Any], label: str, info: str, **kwargs: Any) -> None:
        kwargs |= {"choices": list(CHOICES[key])} if key in CHOICES else {}
        value = getattr(Options, key) or 0.0
        controls[key] = component(value=value, label=label, info=info, elem_id=f"{tab}_prss_{key}", **kwargs)

    # The host keeps defaults by label, so the forced tick does not outlast the flag.
    forced = is_forced()
    label = "PRSS (always on)" if forced else "PRSS"
    with InputAccordion(forced, label=label, elem_id=f"{tab}_prss") as controls["enabled"]:
        if forced:
            gr.Markdown("The operator of this WebUI runs PRSS on every job. Only choosing block changes anything.")
        else:
            gr.Markdown("Keeps the model from reproducing its training images. Ordinary prompts are left alone.")
        add(
            "on_risk",
            gr.Radio,
            "When a prompt is memorized",
            "Protect draws a safe alternative. Block delivers nothing. Report only tells you.",
        )
        check.build(tab)
        with gr.Accordion("Advanced", open=False, visible=not forced, elem_id=f"{tab}_prss_advanced"):
            with gr.Row():
                add("method", gr.Dropdown, "Method", "Only auto tries again after a copy. The rest reproduce papers.")
                add("signal", gr.Dropdown, "Signal", "The papers measure magnitude or masked (slow).")
            with gr.Row():
                add(
                    "false_alarms",
                    gr.Number,
                    "False alarms",
                    "The share of ordinary prompts that may be flagged.",
                    step=0.005,
                )
                add("threshold", gr.Number, "Fixed threshold", "Used in place of calibration. 0 calibrates.", step=0.05)
            add(
                "candidates",
                gr.Slider,
                "Candidates",
                "The most alternatives to ask for.",
                minimum=1,
                maximum=MAX_CANDIDATES,
                step=1,
            )
        controls["replay"] = gr.Textbox("", label="PRSS replay", visible=False)
    return {key: controls[key] for key in CONTROLS}


def _pasted_setting(key: str, params: Mapping[str, Any]) -> Any:
    """Infotext leaves defaults out, so a missing entry resets its control."""
    default = getattr(Options, key) or 0.0
    try:
        return type(default)(params.get(infotext.SETTINGS[key], default))
    except ValueError:
        return default


def paste_fields(controls: dict[str, Any]) -> list[tuple[Any, Callable[[Mapping[str, Any]], Any]]]:
    return [
        (controls["enabled"], lambda params: infotext.VERDICT in params),
        (controls["replay"], lambda params: json.dumps(infotext.pasted_replay(params))),
        *((controls[key], partial(_pasted_setting, key)) for key in infotext.SETTINGS),
    ]
