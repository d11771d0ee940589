"""Puts LoRA files on a pipeline, and reads and scales the LoRAs that it has."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import safe_open
from torch import Tensor
from torch.nn import Module

from ...errors import Refused
from .logs import muted
from .weights import fingerprint, weights_of

DOWN_WEIGHTS = ("down.weight", "lora_A.weight")
DORA_KEYS = ("dora_scale", "lora_magnitude_vector")


def networks_of(pipeline: Any) -> list[Module]:
    """The U-Net, then the text encoders."""
    networks = (getattr(pipeline, name, None) for name in ("unet", "text_encoder", "text_encoder_2"))
    return [network for network in networks if network is not None]


def lora_layers(*networks: Module) -> list[Any]:
    return [layer for network in networks for layer in network.modules() if isinstance(layer, BaseTunerLayer)]


def _in_effect(layer: Any) -> dict[str, float]:
    """A layer into which any adapter was fused applies no other."""
    names = () if layer.disable_adapters else layer.merged_adapters or layer.active_adapters
    return {name: layer.scaling[name] for name in names if layer.scaling.get(name)}


def describe_loras(networks: Sequence[Module]) -> str:
    """Differs wherever the LoRAs' effect does, and is empty if they have none."""
    layers = lora_layers(*networks)
    if any(name in getattr(layer, "lora_variant", ()) for layer in layers for name in _in_effect(layer)):
        raise Refused("PRSS cannot judge a pipeline with a DoRA, since it cannot lower that adapter's weight.")
    effects = list(enumerate(map(_in_effect, layers)))
    if not (names := sorted({name for _, effect in effects for name in effect})):
        return ""
    weights = fingerprint(weight for network in networks for weight in weights_of(network, adapters=True))
    # diffusers multiplies and divides the scalings at each step, which moves their last digits.
    rounded = [(row, name, f"{scaling:.9g}") for row, effect in effects for name, scaling in effect.items()]
    return f"{', '.join(names)} {hashlib.sha256(f'{weights} {rounded}'.encode()).hexdigest()[:16]}"


def _less_fused(surplus: dict[str, float], layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Unfusing and fusing again would round the user's weights, so the surplus comes off the layer's output."""
    for name, scaling in surplus.items():
        down, up = layer.lora_A[name], layer.lora_B[name]
        output = output - scaling * up(down(inputs[0].to(down.weight.dtype))).to(output.dtype)
    return output


@contextmanager
def scaled(layers: Sequence[Any], share: float) -> Iterator[None]:
    """Applies the layers' LoRAs at a share of their present weights, and then at exactly those weights again."""
    with ExitStack() as undo:
        for layer in layers:
            undo.callback(layer.scaling.update, dict(layer.scaling))
            if not layer.merged:
                layer.scaling.update({name: share * scaling for name, scaling in layer.scaling.items()})
            elif share != 1:
                surplus = {name: (1 - share) * scaling for name, scaling in _in_effect(layer).items()}
                undo.enter_context(layer.register_forward_hook(partial(_less_fused, surplus)))
        yield


def _load(pipeline: Any, file: Path, name: str) -> None:
    with safe_open(file, "pt") as opened:
        keys = list(opened.keys())
    if any(part in key for key in keys for part in DORA_KEYS):  # diffusers would drop them, and load a plain LoRA
        raise Refused(f"The LoRA {file} is a DoRA, which PRSS cannot load outside a WebUI.")
    # With this, the loader knows the original names of the blocks, as the WebUIs do. SDXL's passes it by itself.
    blocks = {} if hasattr(pipeline, "text_encoder_2") else {"unet_config": pipeline.unet.config}
    with muted("diffusers.loaders.lora_base", "No LoRA keys"):  # most files leave the text encoders alone
        pipeline.load_lora_weights(
            file.parent, weight_name=file.name, adapter_name=name, use_safetensors=True, **blocks
        )
    # diffusers only warns of layers that it cannot place.
    placed = sum(name in layer.scaling for layer in lora_layers(*networks_of(pipeline)))
    if not placed or placed < sum(key.endswith(DOWN_WEIGHTS) for key in keys):
        raise ValueError("it has layers that the model lacks" if placed else "none of its layers is in the model")


@contextmanager
def with_loras(pipeline: Any, loras: Sequence[tuple[Path, float]]) -> Iterator[Callable[[Sequence[float]], None]]:
    """Adds kohya's or diffusers' .safetensors files at these weights to any LoRAs that the pipeline has.

    Gives a function that sets other weights for the same files.
    """
    for file, _ in loras:
        if not file.is_file():
            raise Refused(f"There is no LoRA file {file}.")
    former = {layer: list(layer.active_adapters) for layer in lora_layers(*networks_of(pipeline))}
    taken = {name for layer in former for name in layer.scaling}
    unused = (name for number in count(1) if (name := f"prss{number}") not in taken)
    weights: dict[str, float] = {}

    def set_weights(values: Sequence[float]) -> None:
        for layer in lora_layers(*networks_of(pipeline)) if loras else ():
            for name, weight in zip(weights, values, strict=True):
                layer.set_scale(name, weight)

    try:
        for (file, weight), name in zip(loras, unused, strict=False):
            weights[name] = weight
            try:
                _load(pipeline, file, name)
            except Refused:
                raise
            except Exception as error:
                why = " ".join(str(error).split())
                raise Refused(f"The LoRA {file} does not fit this model: {why:.200}") from error
        for layer in lora_layers(*networks_of(pipeline)) if loras else ():
            layer.set_adapter([*former.get(layer, ()), *weights], inference_mode=True)
        set_weights(list(weights.values()))
        yield set_weights
    finally:
        if weights and former:
            pipeline.delete_adapters(
                [name for name in weights if any(name in own for own in pipeline.get_list_adapters().values())]
            )
            for layer, active in former.items():
                layer.set_adapter(active, inference_mode=True)
        elif weights:
            pipeline.unload_lora_weights()
