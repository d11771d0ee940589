"""Puts the forms in Settings. Each stands beside a setting that stays empty, since the host publishes them all."""

from collections.abc import Callable
from typing import Any

import gradio as gr
from modules import shared

from .. import settings
from . import calibration_form, key_form


def _as_setting(draw: Callable[[], None]) -> Any:
    def component(elem_id: str, **_: Any) -> Any:
        with gr.Column():
            draw()
        return gr.HTML("", elem_id=elem_id, visible=False)

    info = shared.OptionInfo("", "", component)
    info.do_not_save = True
    return info


def add_forms() -> None:
    for section, form in ((settings.REWRITER, key_form), (settings.CALIBRATION, calibration_form)):
        settings.add_options(section, {form.NAME: _as_setting(form.build)})
