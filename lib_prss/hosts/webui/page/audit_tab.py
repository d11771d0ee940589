"""The PRSS tab."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gradio as gr
from modules import errors, shared

from ....audit.export import export
from ....audit.ranking import Audit
from ....audit.request import OPTIONS, check_size
from ....errors import PrssError
from ....options import DECLARED, Options
from ..auditing import score_in_turns
from . import audit_view as view
from .audit_sources import read_sources, upload_folder
from .size import size_sliders

SECONDS_BETWEEN_UPDATES = 0.5
INTRODUCTION = "Finds the prompts that the loaded checkpoint has memorized, without drawing any picture."


def _page(status: str, results: str = "", files: list[str] | None = None, is_running: bool = False) -> tuple[Any, ...]:
    return status, results, gr.update(value=files, visible=bool(files)), gr.update(interactive=not is_running)


def _run(
    session: Any, text: str, files: Any, folder: str, width: int, height: int, *chosen: Any
) -> Iterator[tuple[Any, ...]]:
    audit, failure, session.is_stopped = Audit([]), "", False
    options = dict(zip(OPTIONS, chosen, strict=True))
    options["threshold"] = options["threshold"] or None
    try:
        yield _page(view.message("Reading the prompts."), is_running=True)
        audit = Audit(read_sources(text, files or [], folder))
        total, shown = len(audit.prompts), time.monotonic()
        yield _page(view.progress(0, total), is_running=True)
        for _ in score_in_turns(audit, check_size(width, height), options, lambda: session.is_stopped):
            if time.monotonic() - shown > SECONDS_BETWEEN_UPDATES:
                yield _page(view.progress(len(audit.results), total), is_running=True)
                shown = time.monotonic()
    except (PrssError, OSError) as error:
        failure = view.message(str(error), is_error=True)
    except Exception as error:
        errors.report("PRSS audit failed", exc_info=True)
        failure = view.message(f"The audit failed. {error!r}", is_error=True)
    if not audit.results:
        yield _page(failure or view.message(audit.summary))
        return
    (uploads := upload_folder()).mkdir(parents=True, exist_ok=True)
    # These go with this browser's next audit, or when the WebUI ends. Gradio 3 keeps copies of its own.
    session.exports = tempfile.TemporaryDirectory(dir=uploads)
    *tables, histogram = export(audit, Path(session.exports.name))
    yield _page(failure + view.message(audit.summary), view.results(audit, histogram), list(map(str, tables)))


def _stop(session: Any) -> None:
    session.is_stopped = True


def _sources() -> list[Any]:
    text = gr.Textbox(label="Prompts", info="One on each line.", lines=6, max_lines=12, elem_id="prss_audit_text")
    files = gr.File(label="Files: .txt, .csv, .tsv, .jsonl, .png", file_count="multiple", elem_id="prss_audit_files")
    folder = gr.Textbox(
        label="Folder",
        info="Training captions or WebUI PNGs, on the machine that runs the WebUI.",
        max_lines=1,
        elem_id="prss_audit_folder",
        **shared.hide_dirs,
    )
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
        # Each browser has its own copy, so Stop ends no one else's audit or job.
        session = gr.State(SimpleNamespace(is_stopped=False))
        with gr.Row(equal_height=False):
            with gr.Column(scale=2):
                sources, settings = _sources(), _settings()
                with gr.Row():
                    start = gr.Button("Audit", variant="primary", elem_id="prss_audit_start")
                    stop = gr.Button("Stop", elem_id="prss_audit_stop")
            with gr.Column(scale=3):
                status = gr.HTML(view.message(INTRODUCTION), elem_id="prss_audit_status")
                results = gr.HTML(elem_id="prss_audit_results")
                exports = gr.File(label="Export", interactive=False, visible=False, elem_id="prss_audit_exports")

        # Without its queue, gradio cannot send updates along the way.
        action = (lambda *values: deque(_run(*values), 1)[0]) if shared.cmd_opts.no_gradio_queue else _run
        start.click(action, [session, *sources, *settings], [status, results, exports, start], show_progress="hidden")
        stop.click(_stop, [session], queue=False)
    return [(tab, "PRSS", "prss")]
