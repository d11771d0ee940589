"""The Settings category. It alone names a chat server: requests cannot set any of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from modules import options, paths, shared

from ...errors import Refused
from ...mitigate.rewrite import Rewriter
from ...mitigate.rewrite.chat import ChatRewriter
from ...mitigate.rewrite.edits import EditsRewriter
from ...mitigate.rewrite.keys import key_for
from ...mitigate.rewrite.local import DEFAULT_MEGABYTES, DEFAULT_MODEL, LocalRewriter
from ...verify import references

CATEGORY = "prss"
REWRITER = ("prss_rewriting", "PRSS rewriter")
REFERENCES = ("prss_references", "PRSS reference pictures")
CALIBRATION = ("prss_calibration", "PRSS calibration")


def data_folder() -> Path:
    # The host's /file= route does not serve from a folder whose name starts with a dot.
    return Path(paths.data_path) / ".prss"


def make_rewriter(choice: str, show_progress: Callable[[str], None] = lambda _: None) -> Rewriter:
    opts = shared.opts
    choice = opts.prss_rewriter if choice == "auto" else choice
    if choice == "chat":
        key = key_for(data_folder(), opts.prss_chat_address)
        return ChatRewriter(opts.prss_chat_address, opts.prss_chat_model, key, float(opts.prss_chat_deadline))
    return LocalRewriter(opts.prss_local_model.strip(), show_progress) if choice == "local" else EditsRewriter()


def refuse_if_frozen(name: str) -> None:
    """By any of the host's three --freeze flags."""
    flags, section = shared.cmd_opts, shared.opts.data_labels[name].section[0]
    listed = f"{flags.freeze_settings_in_sections or ''},{flags.freeze_specific_settings or ''}".split(",")
    if flags.freeze_settings or {name, section} & set(map(str.strip, listed)):
        raise Refused("Settings are frozen.")


def add_options(section: tuple[str, str], infos: dict[str, Any]) -> None:
    options.categories.register_category(CATEGORY, "PRSS")
    for name, info in infos.items():
        info.section, info.category_id, info.restrict_api = section, CATEGORY, True
        shared.opts.add_option(name, info)


def add_settings() -> None:
    option = shared.OptionInfo
    infos = {
        "prss_rewriter": option("edits", "Rewriter", gr.Radio, {"choices": ["edits", "local", "chat"]}).info(
            f"edits is built in; local downloads its model at first use, {DEFAULT_MEGABYTES} MB for {DEFAULT_MODEL}; "
            "chat sends flagged passages to the server below"
        ),
        "prss_local_model": option(DEFAULT_MODEL, "Local model").info("a Hugging Face name or a folder"),
        "prss_chat_address": option("", "Chat server address").info("such as https://api.openai.com/v1"),
        "prss_chat_model": option("", "Chat model").info("its name on that server"),
        "prss_chat_deadline": option(20, "Chat deadline", gr.Slider, {"minimum": 1, "maximum": 120, "step": 1}).info(
            "seconds to wait before edits takes over"
        ),
    }
    add_options(REWRITER, infos)
    infos = {
        "prss_reference_folder": option("", "Folder of reference pictures", gr.Textbox, shared.hide_dirs).info(
            "with PRSS ticked, a picture that matches one of them is drawn again or withheld"
        ),
        "prss_reference_model": option(
            references.DEFAULT_MODEL, "Model that compares", gr.Textbox, shared.hide_dirs
        ).info(f"a DINOv2 model's Hugging Face name or folder; first use downloads {references.DEFAULT_MEGABYTES} MB"),
    }
    add_options(REFERENCES, infos)
