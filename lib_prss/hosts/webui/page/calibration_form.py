"""Recalibrating, and the calibrations in force, in Settings."""

from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from typing import Any

import gradio as gr
from modules import shared

from ....audit.inputs import read_pasted
from ....engine.recalibration import OWN_PROMPTS, InForce, TooFewOrdinary, in_force, recalibrate, reset
from ....errors import Refused
from ....model.batching import Predictor
from ....model.protocol import latent_shape
from ....options import DECLARED, Options
from .. import arguments, services, settings, standby
from ..adapters.model import WebUIModel
from . import card, task
from .size import checked_size, size_sliders

NAME = "prss_calibration_form"
JOB = "PRSS calibration"
COLUMNS = ("Images of about", "Check", "Calibrated on", "Threshold")


def _row(model: WebUIModel, found: InForce) -> list[str]:
    guard = services.make_guard(Options(signal=found.signal.name) if found.signal else Options())
    instrument = guard.detector if found.signal else guard.recall
    side = found.shape[-1] // 8 * 64
    sources = {0: "the built-in prompts", None: "prompts that an earlier version did not record"}
    return [
        f"{side}x{side}{', sides no multiple of 64' if found.shape[-1] % 8 else ''}",
        f"Prompt, by the {found.signal.name} signal" if found.signal else "Picture",
        sources.get(found.own) or f"{found.own:,} of your prompts",
        f"{instrument(Predictor(model), found.shape).threshold:.3g}",
    ]


def _table(model: WebUIModel) -> str:
    rows, name = [_row(model, found) for found in in_force(services.calibrations(), model)], model.checkpoint.title
    if not rows:
        return card.message(f"{name} has no calibration yet. Its next job makes one from the built-in prompts.")
    head = "".join(f'<th scope="col">{column}</th>' for column in COLUMNS)
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
    about = f"In force for {name} under the applied settings, at {Options.false_alarms:.0%} false alarms:"
    return f"{card.message(about)}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _refuse_if_locked() -> None:
    # Even the built-in prompts could loosen a calibration that the operator made.
    if arguments.is_forced():
        raise Refused("The operator of this WebUI has fixed PRSS's settings, and its calibration with them.")
    settings.refuse_if_frozen(NAME)


def _left_out(prompts: Sequence[str]) -> str:
    return card.listing(f"Left out, as they bring up a memorized picture: {len(prompts):,}", prompts) if prompts else ""


def _recalibrate(text: str, size: tuple[int, int], signal: str) -> str:
    _refuse_if_locked()
    guard, own = services.make_guard(Options(signal=signal)), [entry.prompt for entry in read_pasted(text)]
    with standby.standby_model(*size) as model:
        try:
            left_out = recalibrate(guard, model, latent_shape(*size), own)
        except TooFewOrdinary as error:
            return card.message(str(error)) + _left_out(error.left_out)
        source = f"{len(set(own)) - len(left_out):,} of your" if own else "the built-in"
        return card.message(f"Calibrated on {source} prompts.") + _left_out(left_out) + _table(model)


def _show(_text: str, size: tuple[int, int], _signal: str) -> str:
    with standby.standby_model(*size) as model:
        return _table(model)


def _reset(_text: str, size: tuple[int, int], _signal: str) -> str:
    _refuse_if_locked()
    with standby.standby_model(*size) as model:
        reset(services.calibrations(), model)
        return card.message("This checkpoint is back on the built-in prompts, at every size.") + _table(model)


def _on_click(action: Callable[..., str], task_id: str, text: str, width: Any, height: Any, signal: str) -> str:
    return task.run(task_id, JOB, lambda: action(text, checked_size(width, height), signal))


def _stop() -> None:
    if shared.state.job == JOB:
        shared.state.interrupt()


def build() -> None:
    gr.Markdown("PRSS calibrates itself once for each checkpoint, size and signal. This form is for the loaded one.")
    own = gr.Textbox(
        label="Your own ordinary prompts",
        info=f"Optional: {OWN_PROMPTS[0]} to {OWN_PROMPTS[-1]:,}, one a line. Memorized ones are left out.",
        lines=5,
        max_lines=12,
        elem_id="prss_own_prompts",
    )
    with gr.Row():
        size = size_sliders("prss")
        choices = list(DECLARED["signal"].choices)
        signal = gr.Dropdown(choices, value=Options.signal, label="Signal", info="The one that your jobs use.")
    with gr.Row():
        start = gr.Button("Recalibrate", elem_id="prss_recalibrate", tooltip="Replaces the stored calibration.")
        stop = gr.Button("Interrupt", elem_id="prss_stop", tooltip="Keeps the stored calibration.")
        show = gr.Button("Show calibrations", elem_id="prss_show_calibrations", tooltip="Those that jobs use now.")
        back = gr.Button("Reset to built-in", elem_id="prss_reset", tooltip="Deletes your own, for every size.")
    status = gr.HTML(elem_id="prss_calibration_status", elem_classes="prss-outcome")
    begin = "(...values) => prssControls.startTask('prss_calibration_status', values)"
    for button, action in ((start, _recalibrate), (show, _show), (back, _reset)):
        button.click(partial(_on_click, action), [button, own, *size, signal], status, _js=begin, show_progress=False)
    stop.click(_stop)
