"""The Settings section. It alone decides where prompts go: requests cannot set any of it."""

from pathlib import Path
from typing import Any

import gradio as gr
from modules import paths, shared

from ..rewriters import Rewriter
from ..rewriters.chat import ChatRewriter
from ..rewriters.edits import EditsRewriter
from ..rewriters.keys import key_for, save_key
from ..rewriters.local import DEFAULT_MODEL, LocalRewriter

SECTION = ("prss", "PRSS")


def data_folder() -> Path:
    # The host's /file= route does not serve from a folder whose name starts with a dot.
    return Path(paths.data_path) / ".prss"


def make_rewriter(choice: str) -> Rewriter:
    opts = shared.opts
    choice = opts.prss_rewriter if choice == "auto" else choice
    if choice == "chat":
        key = key_for(data_folder(), opts.prss_chat_address)
        return ChatRewriter(opts.prss_chat_address, opts.prss_chat_model, key, float(opts.prss_chat_deadline))
    return LocalRewriter(opts.prss_local_model.strip()) if choice == "local" else EditsRewriter()


def _store_key(key: str) -> tuple[str, str]:
    if shared.cmd_opts.freeze_settings:
        return "", "Settings are frozen."
    if not shared.opts.prss_chat_address.strip():
        return "", "Enter the chat server's address and apply settings first."
    try:
        save_key(data_folder(), shared.opts.prss_chat_address, key)
    except OSError as error:
        return "", f"The key could not be stored: {error.strerror}."
    return "", "The key is stored for the address above." if key.strip() else "The stored key is deleted."


def _key_form(elem_id: str, **_: Any) -> Any:
    """The host publishes every setting, so the key goes through a form beside one that stays empty."""
    with gr.Row():
        key = gr.Textbox(label="Chat API key", type="password", elem_id="prss_key", scale=3)
        key.do_not_save_to_config = True
        button = gr.Button("Store key", elem_id="prss_store_key")
    status = gr.Markdown(elem_id="prss_key_status")
    button.click(_store_key, [key], [key, status], show_progress=False)
    return gr.HTML("", elem_id=elem_id, visible=False)


def add_settings() -> None:
    option = shared.OptionInfo
    key_form = option("", "", _key_form)
    key_form.do_not_save = True
    options = {
        "prss_rewriter": option("edits", "Rewriter", gr.Radio, {"choices": ["edits", "local", "chat"]}).info(
            "edits is built in; local downloads a language model; chat sends flagged passages to the server below"
        ),
        "prss_local_model": option(DEFAULT_MODEL, "Local model").info("a Hugging Face name or a folder"),
        "prss_chat_address": option("", "Chat server address").info("such as https://api.openai.com/v1"),
        "prss_chat_model": option("", "Chat model"),
        "prss_chat_deadline": option(20, "Chat deadline", gr.Slider, {"minimum": 1, "maximum": 120, "step": 1}).info(
            "seconds to wait before edits takes over"
        ),
        "prss_key_form": key_form,
    }
    for name, info in options.items():
        info.section, info.restrict_api = SECTION, True
        shared.opts.add_option(name, info)
