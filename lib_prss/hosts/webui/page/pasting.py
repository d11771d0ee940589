"""Brings PRSS's settings in with pasted parameters, and with a picture that is sent on to img2img."""

import json
import secrets
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import gradio as gr

from .. import infotext
from ..arguments import CONTROLS
from . import card, paste_rules

HEADING = "With the last pasted or sent parameters"


def _offer(params: MutableMapping[str, Any]) -> str:
    """Only the page asks for this field. With the verdict taken out, the fields that serve the API stay still."""
    offered = {key: params.get(label) for key, label in infotext.SETTINGS.items()}
    offered |= {"enabled": params.pop(infotext.VERDICT, None) is not None, "replay": _replay(params)}
    # The same parameters may be pasted twice.
    return json.dumps({**offered, "id": secrets.token_hex(4)})


def _replay(params: Mapping[str, Any]) -> str:
    return json.dumps(infotext.pasted_replay(params))


def _for_api(key: str, params: Mapping[str, Any]) -> Any:
    """A request's infotext is its sender's own choice, so it is taken whole."""
    if infotext.VERDICT not in params:
        return None
    if key in infotext.SETTINGS:
        return paste_rules.as_control(key, params.get(infotext.SETTINGS[key]))
    return _replay(params) if key == "replay" else True


def _take(offer: str, *values: Any) -> list[Any]:
    offered = json.loads(offer or "{}")
    paste = paste_rules.merge(dict(zip(CONTROLS, values, strict=True)), offered)
    changed = {**paste.changed, "replay": offered.get("replay") or ""}
    note = gr.update(value=card.listing(HEADING, paste.lines) if paste.lines else "", visible=bool(paste.lines))
    return [note, *(changed.get(key, gr.update()) for key in CONTROLS)]


def build(tab: str, controls: Mapping[str, Any]) -> list[tuple[Any, Callable[..., Any]]]:
    """The Script's paste fields. The host's cannot see a control's present value, so the page's go by way of a box."""
    note = gr.HTML(elem_id=f"{tab}_prss_pasted", elem_classes="prss-outcome", visible=False)
    box = gr.Textbox("", elem_id=f"{tab}_prss_offer", visible=False)
    box.do_not_save_to_config = True
    box.change(_take, [box, *controls.values()], [note, *controls.values()], show_progress=False, queue=False)
    return [(box, _offer), *((control, partial(_for_api, key)) for key, control in controls.items())]


def connect_send_buttons(page: Mapping[str, Any], controls: Sequence[Any]) -> None:
    """The buttons under txt2img's gallery copy its controls, not the picture's parameters."""
    send = f"(...values) => prssControls.offer('img2img', {json.dumps(CONTROLS)}, values)"
    for target in ("img2img", "inpaint"):
        page[f"txt2img_send_to_{target}"].click(None, list(controls), None, _js=send)
