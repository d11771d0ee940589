"""Keeps the steps of a memorized picture from the user's callbacks."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...engine.loop import blank


def screened_callbacks(pipeline: Any, arguments: Mapping[str, Any], unseen: Callable[[], list[bool]]) -> dict[str, Any]:
    """Arguments to use in place of the user's. A callback gets zeros for an unseen image, and cannot change it."""
    callback, older = arguments["callback_on_step_end"], arguments.get("callback")

    def on_step_end(_: Any, step: int, timestep: Tensor, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if "latents" not in tensors or not any(rows := unseen()):
            return callback(pipeline, step, timestep, tensors)
        latents = tensors["latents"]
        shown = blank(latents, rows)
        returned = callback(pipeline, step, timestep, {**tensors, "latents": shown})
        hidden = torch.tensor(rows, device=latents.device)[:, None, None, None]
        return {**returned, "latents": torch.where(hidden, latents, returned.get("latents", shown))}

    screened: dict[str, Any] = {}
    if callback is not None:
        inputs = "callback_on_step_end_tensor_inputs"
        screened = {"callback_on_step_end": on_step_end, inputs: getattr(callback, "tensor_inputs", arguments[inputs])}
    if older is not None:
        screened["callback"] = lambda step, timestep, latents: older(step, timestep, blank(latents, unseen()))
    return screened
