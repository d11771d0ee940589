"""The picture size, for work that has no job to take it from."""

from typing import Any

import gradio as gr

from ....audit.request import SIDES, check_size

LABELS = ("Width", "Height")


def checked_size(width: Any, height: Any) -> tuple[int, int]:
    return check_size(width, height, LABELS)


def size_sliders(id_prefix: str, info: str = "Of your images.") -> list[Any]:
    shared = {"value": 512, "step": SIDES.step, "info": f"{info} It follows txt2img."}
    return [
        gr.Slider(SIDES[0], SIDES[-1], label=side, elem_id=f"{id_prefix}_{side.lower()}", **shared) for side in LABELS
    ]
