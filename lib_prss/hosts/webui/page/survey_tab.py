"""The PRSS tab: a form for each survey, and beside it that survey's progress and results."""

from functools import partial
from typing import Any

import gradio as gr

from ....errors import Refused
from . import survey_runs
from . import survey_view as view
from .survey_forms import FORMS, Form
from .survey_runs import Run

Page = tuple[Any, ...]


def _page(status: str, results: str = "", files: list[str] | None = None, is_running: bool = False) -> Page:
    return status, results, gr.update(value=files, visible=bool(files)), gr.update(interactive=not is_running)


def _state(run: Run) -> Page:
    """The page asks for this again and again. On gradio 3, a stream that a reload cuts off makes Reload UI hang."""
    survey = run.survey
    if not run.finished.is_set():
        status = view.progress(survey.done, len(survey.questions), run.remark) if survey else view.message("Reading.")
        return _page(status, is_running=True)
    failure = view.message(run.failure, is_error=True) if run.failure else ""
    summary = view.message(survey.summary, is_error=survey.is_doubtful) if survey else ""
    if not (survey and run.exports):
        return _page(failure or summary)
    return _page(failure + summary, view.results(survey, run.exports.figures), list(map(str, run.exports.tables)))


def _start(form: Form, browser: str, *values: Any) -> Page:
    try:
        return _state(survey_runs.start((form.name, browser), lambda run: form.work(run, *values)))
    except Refused as error:
        return _page(view.message(str(error), is_error=True))


def _resume(form: Form, browser: str) -> Page:
    return _state(run) if (run := survey_runs.of((form.name, browser))) else _page(view.message(form.introduction))


def _stop(form: Form, browser: str) -> None:
    if run := survey_runs.of((form.name, browser)):
        run.stopped.set()


def _build(form: Form) -> None:
    prefix = f"prss_{form.name}"
    with gr.Row(equal_height=False, elem_classes="prss-survey"):
        with gr.Column(scale=2):
            controls = form.controls(prefix)
            with gr.Row():
                start = gr.Button(form.verb, variant="primary", elem_id=f"{prefix}_start")
                stop = gr.Button("Stop", elem_id=f"{prefix}_stop")
            resume = gr.Button(elem_id=f"{prefix}_resume", visible=False)
        with gr.Column(scale=3):
            status = gr.HTML(view.message(form.introduction), elem_id=f"{prefix}_status", elem_classes="prss-status")
            results = gr.HTML(elem_id=f"{prefix}_results", elem_classes="prss-results")
            exports = gr.File(label="Export", interactive=False, visible=False, elem_id=f"{prefix}_exports")

    # The script puts the browser's secret in the button's place, so Stop ends no one else's work.
    script = f"(_, ...values) => [prssControls.browser('{form.name}'), ...values]"
    as_browser = {"_js": script, "show_progress": "hidden", "queue": False}
    outputs = [status, results, exports, start]
    start.click(partial(_start, form), [start, *controls], outputs, **as_browser)
    resume.click(partial(_resume, form), [resume], outputs, **as_browser)
    stop.click(partial(_stop, form), [stop], **as_browser)


def build() -> list[tuple[Any, str, str]]:
    with gr.Blocks(analytics_enabled=False) as tab, gr.Tabs(elem_id="prss_surveys"):
        for form in FORMS:
            with gr.Tab(form.title, id=form.name):
                _build(form)
    return [(tab, "PRSS", "prss")]
