"""Bright Ending's mask: where the last step attends to the end of the text."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..model.probe import Probe
from ..model.schedules import karras_sigmas, sample_euler

RENDER_STEPS = 20
RENDER_SCALE = 7.5
FINEST_LAYERS = 2
LAST_TOKEN = 76


@contextmanager
def _latest_outputs(modules: list[torch.nn.Module]) -> Iterator[dict[torch.nn.Module, Tensor]]:
    outputs: dict[torch.nn.Module, Tensor] = {}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(lambda layer, _, out: outputs.__setitem__(layer, out)))
        yield outputs


def _attention_on(token: int, queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    queries, keys = (x.float().unflatten(-1, (heads, -1)).transpose(0, 1) for x in (queries, keys))
    return (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)[..., token].mean(0)


def ending_mask(probe: Probe, text: str) -> Tensor:
    """Renders the text unseen, and averages its last step's attention over heads and the two finest layers."""
    model, predictor = probe.model, probe.predictor
    layers: list[Any] = [m for name, m in model.down_blocks().named_modules() if name.endswith("attn2")][:FINEST_LAYERS]

    def denoise(latent: Tensor, sigma: float) -> Tensor:
        # The text's row runs last, so the layers' latest outputs are its own.
        u, p = predictor.predict(["", text], [latent, latent], sigma)
        return u + RENDER_SCALE * (p - u)

    with _latest_outputs([part for layer in layers for part in (layer.to_q, layer.to_k)]) as outputs:
        sample_euler(denoise, probe.latent / probe.sigma, karras_sigmas(model.sigma_max, RENDER_STEPS))

    token, size, maps = min(model.count_tokens(text) + 1, LAST_TOKEN), probe.latent.shape[-2:], []
    for layer in layers:
        attention = _attention_on(token, outputs[layer.to_q][-1], outputs[layer.to_k][-1], layer.heads)
        height, width = size
        while height * width > len(attention):
            height, width = (height + 1) // 2, (width + 1) // 2
        maps.append(interpolate(attention.view(1, 1, height, width), size, mode="bilinear")[0])
    return torch.stack(maps).mean(0)
