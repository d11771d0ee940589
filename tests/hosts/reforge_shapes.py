"""Runs inside reForge, and adds the small checkpoints' shapes to those that its loader knows."""

import json
from functools import partial
from pathlib import Path
from unittest.mock import patch

from ldm_patched.modules import sd, sd1_clip, supported_models
from modules import paths
from modules_forge import forge_loader
from transformers import CLIPTextConfig, CLIPTokenizer

CHECKPOINTS = Path(paths.models_path, "Stable-diffusion")
TESTBED = json.loads((CHECKPOINTS / "testbed.yaml").read_text())["model"]["params"]
UNET, VAE = TESTBED["unet_config"]["params"], TESTBED["first_stage_config"]["params"]
TEXT = Path(TESTBED["cond_stage_config"]["params"]["version"])
CLIP = json.loads((TEXT / "config.json").read_text())
OPEN_CLIP = CLIP | {"vocab_size": 49408, "bos_token_id": 49406, "eos_token_id": 49407, "hidden_act": "gelu"}
SD1_KEY = "cond_stage_model.transformer.text_model.final_layer_norm.bias"


def small_text_config(stock_file):
    config = CLIP if Path(stock_file).name == "sd1_clip_config.json" else OPEN_CLIP
    return CLIPTextConfig(**config | {"projection_dim": config["hidden_size"]})


def small_encoder(build, **kwargs):
    initialize = sd1_clip.SDClipModel.__init__

    def on_last_layer(self, **options):
        # It refuses the last layer but one of only two. The WebUI's own wrappers choose their layer anyway.
        initialize(self, **options | {"layer": "last"})

    with (
        patch.object(sd1_clip.CLIPTextConfig, "from_json_file", small_text_config),
        patch.object(sd1_clip.SDClipModel, "__init__", on_last_layer),
    ):
        return build(**kwargs)


def own_tokenizer(build, **kwargs):
    tokenizers = build(**kwargs)
    if hasattr(tokenizers, "clip_l"):
        tokenizers.clip_l.tokenizer = CLIPTokenizer.from_pretrained(TEXT)
    return tokenizers


def add_family(family, telltale_key, **shape):
    class Unscaled(family.latent_format):
        def __init__(self):
            super().__init__()
            self.scale_factor = TESTBED["scale_factor"]

    class Small(family):
        unet_config = {"model_channels": UNET["model_channels"], **shape}  # noqa: RUF012
        unet_extra_config = family.unet_extra_config | {"num_heads": UNET["num_heads"], "num_head_channels": -1}
        required_keys = (telltale_key,)
        latent_format = Unscaled

        def clip_target(self, state_dict):
            target = super().clip_target(state_dict)
            target.clip = partial(small_encoder, target.clip)
            target.tokenizer = partial(own_tokenizer, target.tokenizer)
            return target

    supported_models.models.append(Small)


def small_vae(**kwargs):
    return sd.VAE(config={"params": {key: VAE[key] for key in ("embed_dim", "ddconfig")}}, **kwargs)


add_family(supported_models.SD15_instructpix2pix, SD1_KEY, in_channels=8)
add_family(supported_models.SD15, SD1_KEY)
add_family(supported_models.SD20, "cond_stage_model.model.ln_final.bias")
add_family(supported_models.SDXL, "conditioner.embedders.1.model.ln_final.bias")
forge_loader.VAE = small_vae
