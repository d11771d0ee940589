"""Each survey's controls, and the work that their values start."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gradio as gr

from ....audit.comparison import Comparison
from ....audit.datasets import read_dataset
from ....audit.entries import Picture
from ....audit.finished import find_pictures, read_finished
from ....audit.overfit import WEIGHTS, Overfit
from ....audit.ranking import Audit
from ....audit.recollection import Recollection
from ....audit.request import OPTIONS
from ....audit.tags import named_loras, tag
from ....errors import Refused
from ....options import DECLARED, Options
from .. import references
from ..arguments import from_controls
from ..surveying import find_loras
from . import survey_sources as sources
from . import survey_view as view
from .size import checked_size, size_sliders
from .survey_runs import Run

ON_THE_SERVER = "on the machine that runs the WebUI."


class Form(NamedTuple):
    name: str
    title: str
    verb: str
    introduction: str
    # Given the start of its controls' ids.
    controls: Callable[[str], list[Any]]
    # Given the run and the controls' values.
    work: Callable[..., Iterator[None]]


def _folder(elem_id: str, label: str, info: str) -> Any:
    folder = gr.Textbox(label=label, info=info, max_lines=1, elem_id=elem_id, visible=not sources.why_no_folders())
    # The host would keep an earlier start's `visible`, and show a saved path to every visitor.
    folder.do_not_save_to_config = True
    return folder


def _inputs(prefix: str, files: str, folder: str) -> list[Any]:
    in_folder = _folder(f"{prefix}_folder", "Folder", f"{folder}, {ON_THE_SERVER}")
    if reason := sources.why_no_folders():
        gr.HTML(view.message(reason), elem_id=f"{prefix}_no_folders")
    return [gr.File(label=files, file_count="multiple", elem_id=f"{prefix}_files"), in_folder]


def _lora_names(text: str) -> list[tuple[str, float]]:
    """Names on lines of their own or between commas, or tags as the Lora cards write them."""
    typed = (name.strip() for name in re.split(r"[,\n]|(<[^>]*>)", text) if name and name.strip())
    return [pair for name in typed for pair in named_loras(name) or [(name, 1.0)]]


def _audit_controls(prefix: str) -> list[Any]:
    text = gr.Textbox(label="Prompts", info="One on each line.", lines=6, max_lines=12, elem_id=f"{prefix}_text")
    inputs = _inputs(prefix, "Files: lists, tables, JSON, YAML or pictures", "Training captions or generated pictures")
    loras = gr.Textbox(label="LoRAs", info="For every prompt, such as <lora:name:0.8>.", elem_id=f"{prefix}_loras")
    with gr.Row():
        sides = size_sliders(prefix)
    with gr.Accordion("Advanced", open=False):
        signal = gr.Radio(
            list(DECLARED["signal"].choices), value=Options.signal, label="Signal", info="masked is much slower."
        )
        false_alarms = gr.Number(
            Options.false_alarms, step=0.005, label="False alarms", info="The share of ordinary prompts to be flagged."
        )
        threshold = gr.Number(0, step=0.01, label="Fixed threshold", info="0 uses the checkpoint's calibration.")
    return [text, *inputs, loras, *sides, signal, false_alarms, threshold]


def _audit(run: Run, text: str, files: Any, folder: str, loras: str, w: Any, h: Any, *chosen: Any) -> Iterator[None]:
    options = dict(zip(OPTIONS, chosen, strict=True))
    options["threshold"] = options["threshold"] or None
    from_controls(options)
    tags = "".join(tag(name, weight) for typed, weight in _lora_names(loras) for name in find_loras([typed]))
    size, run.survey = checked_size(w, h), (audit := Audit.of(sources.prompts(text, files, folder), tags=tags))
    return run.turns.audit(audit, size, options)


def _overfit_controls(prefix: str) -> list[Any]:
    inputs = _inputs(prefix, "Or upload the pictures and their captions", "The training pictures")
    about = "The run's epochs, such as mylora* for every LoRA whose name starts so."
    loras = gr.Textbox(label="LoRAs", info=about, elem_id=f"{prefix}_loras")
    weights = gr.Textbox(" ".join(f"{w:g}" for w in WEIGHTS), label="Weights", max_lines=1, elem_id=f"{prefix}_weights")
    caption = gr.Textbox(label="Caption", info="For pictures that have none.", max_lines=1, elem_id=f"{prefix}_caption")
    with gr.Row():
        sides = size_sliders(prefix, "That the LoRA was trained at.")
    return [*inputs, loras, weights, caption, *sides]


def _weights(text: str) -> list[float]:
    try:
        # Between two digits, a comma may be a decimal one.
        words = re.split(r"[\s;]+", re.sub(r"(?<![\d.])(\d),(\d+)(?![\d.])", r"\1.\2", text).replace(",", " "))
        return [float(word) for word in words if word]
    except ValueError:
        raise Refused(f"Weights must be numbers, such as 1 0.8 0.6, not {text!r:.60}.") from None


def _overfit(run: Run, files: Any, folder: str, loras: str, weights: str, caption: str, *sides: Any) -> Iterator[None]:
    size, epochs = checked_size(*sides), find_loras([name for name, _ in _lora_names(loras)])
    found = sources.pictures(files, folder, run.scratch, lambda top, may_read: read_dataset(top, caption, may_read))
    sized = [replace(item, size=size) if isinstance(item, Picture) else item for item in found]
    run.survey = report = Overfit.of_run(sized, epochs, _weights(weights))
    return run.turns.recall(report, {})


def _picture_controls(prefix: str) -> list[Any]:
    return _inputs(prefix, "Or upload pictures", "Finished pictures")


def _recall(run: Run, files: Any, folder: str) -> Iterator[None]:
    run.survey = survey = Recollection.of(sources.pictures(files, folder, run.scratch, read_finished))
    return run.turns.recall(survey, {})


def _compare_controls(prefix: str) -> list[Any]:
    inputs = _picture_controls(prefix)
    return [*inputs, _folder(f"{prefix}_references", "Reference folder", "Leave it empty for the one in Settings.")]


def _compare(run: Run, files: Any, folder: str, named: str) -> Iterator[None]:
    own = sources.folder_on_server(named)
    if not (chosen := own or references.chosen_folder()):
        raise Refused("Name a folder of reference pictures, here or in Settings.")
    found = sources.pictures(files, folder, run.scratch, find_pictures)
    # Any folder may hold the operator's, or a link to it.
    run.survey = survey = Comparison.of(found, None if references.are_private() else chosen)
    return run.turns.compare(survey, chosen)


FORMS = (
    Form(
        "audit",
        "Prompts",
        "Audit",
        "Finds the prompts that the loaded checkpoint has memorized, without drawing any picture.",
        _audit_controls,
        _audit,
    ),
    Form(
        "overfit",
        "Check a LoRA",
        "Check",
        "Finds which epochs of a LoRA copy its training pictures, and which to keep. Load the checkpoint that you "
        "will use it with.",
        _overfit_controls,
        _overfit,
    ),
    Form(
        "pictures",
        "Finished pictures",
        "Check",
        "Finds the pictures that the loaded checkpoint has memorized, each under its own prompt and LoRAs.",
        _picture_controls,
        _recall,
    ),
    Form(
        "compare",
        "Compare with references",
        "Compare",
        "Finds the pictures that match one of your reference pictures, and shows them side by side.",
        _compare_controls,
        _compare,
    ),
)
