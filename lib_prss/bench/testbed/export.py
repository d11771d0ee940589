"""Writes the testbed's weights, unchanged, under the names that a WebUI checkpoint uses."""

import json
import re
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from . import WEIGHTS

_UNET_LAYERS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
_UNET_BLOCKS = {
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "conv_in": "input_blocks.0.0",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
    "mid_block.resnets.0": "middle_block.0",
    "mid_block.attentions.0": "middle_block.1",
    "mid_block.resnets.1": "middle_block.2",
}
for _level in range(3):
    _UNET_BLOCKS[f"down_blocks.{_level}.downsamplers.0.conv"] = f"input_blocks.{2 * _level + 2}.0.op"
    _UNET_BLOCKS[f"up_blocks.{_level}.upsamplers.0"] = f"output_blocks.{2 * _level + 1}.2"
    for _slot, _kind in enumerate(["resnets", "attentions"]):
        _UNET_BLOCKS[f"down_blocks.{_level}.{_kind}.0"] = f"input_blocks.{2 * _level + 1}.{_slot}"
        for _layer in range(2):
            _UNET_BLOCKS[f"up_blocks.{_level}.{_kind}.{_layer}"] = f"output_blocks.{2 * _level + _layer}.{_slot}"

_VAE_NAMES: list[tuple[str, Any]] = [
    (r"down_blocks\.(\d)\.downsamplers\.0", r"down.\1.downsample"),
    (r"up_blocks\.(\d)\.upsamplers\.0", lambda match: f"up.{3 - int(match[1])}.upsample"),
    (r"up_blocks\.(\d)\.resnets", lambda match: f"up.{3 - int(match[1])}.block"),
    (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
    (r"conv_norm_out", "norm_out"),
]


def unet_name(name: str) -> str:
    block = next(block for block in _UNET_BLOCKS if name.startswith(f"{block}."))
    rest = name[len(block) + 1 :].split(".")
    if "resnets" in block:
        rest[0] = _UNET_LAYERS[rest[0]]
    return ".".join(["model.diffusion_model", _UNET_BLOCKS[block], *rest])


def lora_name(layer: str) -> str:
    return (
        unet_name(f"{layer}.weight")
        .removesuffix(".weight")
        .replace("model.diffusion_model", "lora_unet")
        .replace(".", "_")
    )


def _vae_name(name: str) -> str:
    for pattern, replacement in _VAE_NAMES:
        name = re.sub(pattern, replacement, name)
    return f"first_stage_model.{name}"


def webui_config(text_encoder: Path, width: int) -> dict[str, Any]:
    unet = {
        "image_size": 16, "in_channels": 4, "out_channels": 4, "model_channels": width, "channel_mult": [1, 1, 1],
        "num_res_blocks": 1, "attention_resolutions": [2, 4], "num_heads": 4, "use_spatial_transformer": True,
        "context_dim": width, "legacy": False,
    }  # fmt: skip
    vae = {
        "double_z": True, "z_channels": 4, "resolution": 128, "in_channels": 3, "out_ch": 3, "ch": width,
        "ch_mult": [1, 1, 1, 1], "num_res_blocks": 0, "attn_resolutions": [],
    }  # fmt: skip
    params = {
        "parameterization": "v",
        "timesteps": 1000,
        "linear_start": 0.00085,
        "linear_end": 0.012,
        "cond_stage_key": "txt",
        "conditioning_key": "crossattn",
        "channels": 4,
        "scale_factor": 1.0,
        "unet_config": {"target": "ldm.modules.diffusionmodules.openaimodel.UNetModel", "params": unet},
        "first_stage_config": {
            "target": "ldm.models.autoencoder.AutoencoderKL",
            "params": {"embed_dim": 4, "ddconfig": vae, "lossconfig": {"target": "torch.nn.Identity"}},
        },
        "cond_stage_config": {
            "target": "ldm.modules.encoders.modules.FrozenCLIPEmbedder",
            "params": {"version": str(text_encoder)},
        },
    }
    return {"model": {"target": "ldm.models.diffusion.ddpm.LatentDiffusion", "params": params}}


def export_checkpoint(folder: Path, name: str = "prss-testbed") -> Path:
    """Writes the checkpoint, its config, and the tokenizer that the config points to."""
    text_folder = (folder / f"{name}-text").resolve()
    shutil.copytree(WEIGHTS / "tokenizer", text_folder, dirs_exist_ok=True)
    shutil.copy(WEIGHTS / "text_encoder/config.json", text_folder)
    unet, vae = (load_file(WEIGHTS / part / "diffusion_pytorch_model.safetensors") for part in ("unet", "vae"))
    state = {unet_name(key): weight for key, weight in unet.items()}
    for key, weight in vae.items():
        # The WebUI's VAE writes attention as 1x1 convolutions.
        state[_vae_name(key)] = weight[..., None, None] if weight.ndim == 2 else weight
    for key, weight in load_file(WEIGHTS / "text_encoder/model.safetensors").items():
        state[f"cond_stage_model.transformer.text_model.{key.removeprefix('text_model.')}"] = weight
    checkpoint = folder / f"{name}.safetensors"
    save_file(state, checkpoint)
    config = webui_config(text_folder, width=len(unet["conv_in.bias"]))
    checkpoint.with_suffix(".yaml").write_text(json.dumps(config, indent=2))  # JSON is YAML
    return checkpoint


def run(args: Namespace) -> None:
    print(f"Wrote {export_checkpoint(args.out)}")
