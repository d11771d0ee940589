"""The chat server's key, in Settings."""

from collections.abc import Callable
from functools import partial

import gradio as gr
from modules import shared

from ....errors import Refused
from ....mitigate.rewrite import Passage, RewriterError
from ....mitigate.rewrite.keys import delete_key, has_stored_key, key_for, same_address, save_key
from .. import settings
from . import card

NAME = "prss_key_form"


def _state() -> str:
    folder, address = settings.data_folder(), shared.opts.prss_chat_address.strip()
    if not address:
        return card.message("No chat server address is applied.")
    if has_stored_key(folder, address):
        return card.message(f"A key is stored for {address}.")
    ambient = " OPENAI_API_KEY is used." if key_for(folder, address) else ""
    return card.message(f"No key is stored for {address}.{ambient}")


def _applied(on_page: str) -> str:
    """A key typed under a new address must not go to the old one."""
    settings.refuse_if_frozen(NAME)
    address: str = shared.opts.prss_chat_address.strip()
    if not same_address(on_page, address):
        raise Refused("The address above is not the applied one. Press Apply settings first.")
    if not address:
        raise Refused("Enter the chat server's address, and press Apply settings first.")
    return address


def _store(address: str, key: str) -> str:
    if not key.strip():
        raise Refused("Enter a key to store. Nothing was changed.")
    save_key(settings.data_folder(), address, key)
    return "The key is stored."


def _delete(address: str, _key: str) -> str:
    return "The key is deleted." if delete_key(settings.data_folder(), address) else "There was no key to delete."


def _test(address: str, _key: str) -> str:
    """The reply is not shown, as a server could echo the key."""
    try:
        settings.make_rewriter("chat").rewrite(Passage("a red boat on a calm lake"), 3, lambda: None)
    except RewriterError as error:
        return f"The test failed: {error}"
    return f"The chat server at {address} answered."


def _on_click(action: Callable[[str, str], str], on_page: str, key: str = "") -> tuple[str, str, str]:
    """The outcome, the state, and what stays in the key's box."""
    try:
        return card.message(action(_applied(on_page), key)), _state(), ""
    except Refused as error:
        return card.message(str(error)), _state(), key
    except OSError as error:
        return card.message(f"The key's file could not be changed: {error.strerror}."), _state(), key


def build() -> None:
    info = "Kept outside the settings, and sent to the applied address only."
    key = gr.Textbox(label="Chat API key", info=info, type="password", elem_id="prss_key")
    state = gr.HTML(elem_id="prss_key_state", elem_classes="prss-outcome")
    with gr.Row():
        store = gr.Button("Store key", elem_id="prss_store_key", tooltip="Apply the address first.")
        delete = gr.Button("Delete key", elem_id="prss_delete_key", tooltip="The applied address's.")
        test = gr.Button("Test connection", elem_id="prss_test_connection", tooltip="Uses the applied settings.")
    status = gr.HTML(elem_id="prss_key_status", elem_classes="prss-outcome")
    gr.Button(elem_id="prss_key_refresh", visible=False).click(_state, None, state, show_progress=False)

    # The script puts the page's address in the button's place.
    common = {"_js": "(_, key) => [prssControls.chatAddress(), key]", "show_progress": False}
    store.click(partial(_on_click, _store), [store, key], [status, state, key], **common)
    common["_js"] = "() => [prssControls.chatAddress()]"
    delete.click(lambda address: _on_click(_delete, address)[:2], delete, [status, state], **common)
    test.click(lambda: card.message("Waiting for the chat server…"), None, status, show_progress=False).then(
        lambda address: _on_click(_test, address)[:2], test, [status, state], **common
    )
