"""The PRSS tab."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from ....audit.ranking import Audit
from ....audit.request import OPTIONS
from ....errors import Refused
from ....options import DECLARED, Options
from ..arguments import from_controls
from ..auditing import score_in_turns
from . import audit_runs
from . import audit_view as view
from .audit_runs import AuditRun
from .audit_sources import read_sources, why_no_folders
from .size import checked_size, size_sliders

INTRODUCTION = "Finds the prompts that the loaded checkpoint has memorized, without drawing any picture."
Page = tuple[Any, ...]


def _page(status: str, results: str = "", files: list[str] | None = None, is_running: bool = False) -> Page:
    return status, results, gr.update(value=files, visible=bool(files)), gr.update(interactive=not is_running)


def _state(run: AuditRun) -> Page:
    """The page asks for this again and again. On gradio 3, a stream that a reload cuts off makes Reload UI hang."""
    if not run.finished.is_set():
        done, total = len(run.audit.results), len(run.audit.prompts)
        return _page(view.progress(done, total) if total else view.message("Reading the prompts."), is_running=True)
    failure = view.message(run.failure, is_error=True) if run.failure else ""
    summary = view.message(run.audit.summary, is_error=bool(run.audit.faults))
    if not run.files:
        return _page(failure or summary)
    *tables, histogram = run.files
    return _page(failure + summary, view.results(run.audit, histogram), list(map(str, tables)))


def _start(browser: str, text: str, files: Any, folder: str, width: Any, height: Any, *chosen: Any) -> Page:
    def work(run: AuditRun) -> Iterator[None]:
        options = dict(zip(OPTIONS, chosen, strict=True))
        options["threshold"] = options["threshold"] or None
        from_controls(options)
        size, run.audit = checked_size(width, height), Audit.of(read_sources(text, files or [], folder))
        return score_in_turns(run.audit, size, options, run.stopped.is_set)

    try:
        return _state(audit_runs.start(browser, work))
    except Refused as error:
        return _page(view.message(str(error), is_error=True))


def _resume(browser: str) -> Page:
    return _state(run) if (run := audit_runs.of(browser)) else _page(view.message(INTRODUCTION))


def _stop(browser: str) -> None:
    if run := audit_runs.of(browser):
        run.stopped.set()


def _sources() -> list[Any]:
    text = gr.Textbox(label="Prompts", info="One on each line.", lines=6, max_lines=12, elem_id="prss_audit_text")
    files = gr.File(
        label="Files: lists, tables, JSON, YAML or pictures", file_count="multiple", elem_id="prss_audit_files"
    )
    folder = gr.Textbox(
        label="Folder",
        info="Training captions or generated pictures, on the machine that runs the WebUI.",
        max_lines=1,
        elem_id="prss_audit_folder",
        visible=not why_no_folders(),
    )
    # The host would keep an earlier start's `visible`, and show a saved path to every visitor.
    folder.do_not_save_to_config = True
    if reason := why_no_folders():
        gr.HTML(view.message(reason), elem_id="prss_audit_no_folders")
    return [text, files, folder]


def _settings() -> list[Any]:
    with gr.Row():
        sides = size_sliders("prss_audit")
    with gr.Accordion("Advanced", open=False):
        signal = gr.Radio(
            list(DECLARED["signal"].choices), value=Options.signal, label="Signal", info="masked is much slower."
        )
        false_alarms = gr.Number(
            Options.false_alarms, step=0.005, label="False alarms", info="The share of ordinary prompts to be flagged."
        )
        threshold = gr.Number(0, step=0.01, label="Fixed threshold", info="0 uses the checkpoint's calibration.")
    return [*sides, signal, false_alarms, threshold]


def build() -> list[tuple[Any, str, str]]:
    with gr.Blocks(analytics_enabled=False) as tab:
        with gr.Row(equal_height=False):
            with gr.Column(scale=2):
                sources, settings = _sources(), _settings()
                with gr.Row():
                    start = gr.Button("Audit", variant="primary", elem_id="prss_audit_start")
                    stop = gr.Button("Stop", elem_id="prss_audit_stop")
                resume = gr.Button(elem_id="prss_audit_resume", visible=False)
            with gr.Column(scale=3):
                status = gr.HTML(view.message(INTRODUCTION), elem_id="prss_audit_status")
                results = gr.HTML(elem_id="prss_audit_results")
                exports = gr.File(label="Export", interactive=False, visible=False, elem_id="prss_audit_exports")

        # The script puts the browser's secret in the button's place, so Stop ends no one else's audit or job.
        script = "(_, ...values) => [prssControls.browser(), ...values]"
        as_browser = {"_js": script, "show_progress": "hidden", "queue": False}
        outputs = [status, results, exports, start]
        start.click(_start, [start, *sources, *settings], outputs, **as_browser)
        resume.click(_resume, [resume], outputs, **as_browser)
        stop.click(_stop, [stop], **as_browser)
    return [(tab, "PRSS", "prss")]
