"""The buttons in Settings. Each form stands beside a setting that stays empty, since the host publishes them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr
from modules import shared

from ....audit.inputs import read_pasted
from ....engine.recalibration import OWN_PROMPTS, recalibrate
from ....errors import Refused
from ....mitigate.rewrite import Passage, RewriterError
from ....mitigate.rewrite.keys import save_key
from ....model.batching import Predictor
from ....model.protocol import latent_shape
from ....options import DECLARED, Options
from .. import arguments, services, settings, standby
from . import card, task
from .size import size_sliders

KEY_FORM, CALIBRATION_FORM = "prss_key_form", "prss_calibration_form"
FROZEN = "Settings are frozen."
RECALIBRATION = "PRSS calibration"


def _store_key(key: str) -> str:
    if settings.is_frozen(KEY_FORM):
        return FROZEN
    if not shared.opts.prss_chat_address.strip():
        return "Enter the chat server's address and apply settings first."
    try:
        save_key(settings.data_folder(), shared.opts.prss_chat_address, key)
    except OSError as error:
        return f"The key could not be stored: {error.strerror}."
    return "The key is stored for the applied address." if key.strip() else "The stored key is deleted."


def _test_connection() -> str:
    """Uses the applied settings, never the page's. The reply is not shown, as a server could echo the key."""
    if settings.is_frozen(KEY_FORM):
        return FROZEN
    try:
        settings.make_rewriter("chat").rewrite(Passage("a red boat on a calm lake"), 3, lambda: None)
    except RewriterError as error:
        return f"The test failed: {error}"
    return "The chat server answered."


def _key_form() -> None:
    info = "Kept outside the settings, and sent to this address only. Store an empty key to delete it."
    key = gr.Textbox(label="Chat API key", info=info, type="password", elem_id="prss_key")
    with gr.Row():
        store = gr.Button("Store key", elem_id="prss_store_key", tooltip="Apply the address first.")
        test = gr.Button("Test connection", elem_id="prss_test_connection", tooltip="Uses the applied settings.")
    status = gr.HTML(elem_id="prss_key_status", elem_classes="prss-outcome")
    store.click(lambda text: ("", card.message(_store_key(text))), key, [key, status], show_progress=False)
    test.click(lambda: card.message("Waiting for the chat server…"), None, status, show_progress=False).then(
        lambda: card.message(_test_connection()), None, status, show_progress=False
    )


def _recalibrate(text: str, width: int, height: int, signal: str) -> str:
    # Even the built-in prompts could loosen a calibration that the operator made.
    if arguments.is_forced():
        raise Refused("The operator of this WebUI has fixed PRSS's settings, and its calibration with them.")
    if settings.is_frozen(CALIBRATION_FORM):
        raise Refused(FROZEN)
    guard, own = services.make_guard(Options(signal=signal)), [entry.prompt for entry in read_pasted(text)]
    with standby.standby_model(width, height) as model:
        shape, predictor = latent_shape(width, height), Predictor(model)
        left_out = recalibrate(guard, model, shape, own)
        detector, recall = guard.detector(predictor, shape), guard.recall(predictor, shape)
    return card.message(
        f"Calibrated on {f'{len(set(own)) - len(left_out)} of your' if own else 'the built-in'} prompts. "
        f"For {guard.options.false_alarms:.0%} false alarms, the prompt's threshold is {detector.threshold:.3g} "
        f"and the picture's limit is {recall.threshold:.3g}."
    )


def _on_recalibrate(task_id: str, *values: Any) -> str:
    return task.run(task_id, RECALIBRATION, partial(_recalibrate, *values))


def _stop() -> None:
    if shared.state.job == RECALIBRATION:
        shared.state.interrupt()


def _calibration_form() -> None:
    gr.Markdown("PRSS calibrates itself once for each checkpoint, size and signal. This redoes it for the loaded one.")
    own = gr.Textbox(
        label="Your own ordinary prompts",
        info=f"Optional: {OWN_PROMPTS[0]} to {OWN_PROMPTS[-1]:,}, one a line. Memorized ones would weaken PRSS.",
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
    status = gr.HTML(elem_id="prss_calibration_status", elem_classes="prss-outcome")
    begin = "(...values) => prss.startTask('prss_calibration_status', values)"
    start.click(_on_recalibrate, [start, own, *size, signal], status, _js=begin, show_progress=False)
    stop.click(_stop)


def _as_setting(draw: Callable[[], None]) -> Any:
    def component(elem_id: str, **_: Any) -> Any:
        with gr.Column():
            draw()
        return gr.HTML("", elem_id=elem_id, visible=False)

    info = shared.OptionInfo("", "", component)
    info.do_not_save = True
    return info


def add_forms() -> None:
    settings.add_options(settings.REWRITER, {KEY_FORM: _as_setting(_key_form)})
    settings.add_options(settings.CALIBRATION, {CALIBRATION_FORM: _as_setting(_calibration_form)})
