"""Tells weights apart by a sample of each, wherever they were loaded from and wherever they lie."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import torch
from accelerate.utils import has_offloaded_params
from torch import Tensor
from torch.nn import Module

SAMPLES = 64


def weights_of(network: Module, adapters: bool = False) -> Iterator[Tensor]:
    """The network's own weights, or those of the adapters in it."""
    for path, module in network.named_modules():
        for name, weight in module.named_parameters(path, recurse=False):
            if (".lora_" in name or ".lokr_" in name) == adapters:
                is_offloaded = weight.is_meta and has_offloaded_params(module)
                yield module._hf_hook.weights_map[name.rpartition(".")[2]] if is_offloaded else weight


@torch.no_grad()
def fingerprint(weights: Iterable[Tensor]) -> str:
    samples = (weight.flatten()[:: max(1, weight.numel() // SAMPLES)] for weight in weights)
    # Each copy from a GPU waits for it.
    runs = (torch.cat(list(run)).float().cpu() for _, run in groupby(samples, attrgetter("device", "dtype")))
    return hashlib.sha256(torch.cat(list(runs)).numpy().tobytes()).hexdigest()
