"""Runs inside Forge or Neo, and adds the small checkpoints' shapes to those that its loader knows."""

import json
import shutil
from pathlib import Path

from backend import loader
from backend.text_processing import classic_engine, textual_inversion
from huggingface_guess import model_list
from modules import paths

CHECKPOINTS = Path(paths.models_path, "Stable-diffusion")
TESTBED = json.loads((CHECKPOINTS / "testbed.yaml").read_text())["model"]["params"]
UNET, VAE = TESTBED["unet_config"]["params"], TESTBED["first_stage_config"]["params"]["ddconfig"]
TEXT = Path(TESTBED["cond_stage_config"]["params"]["version"])
CLIP = json.loads((TEXT / "config.json").read_text())
OPEN_CLIP = CLIP | {"vocab_size": 49408, "bos_token_id": 49406, "eos_token_id": 49407, "hidden_act": "gelu"}


def write_components(family, own_tokenizer, encoders):
    """A copy of the folder that Forge builds this family from, with our sizes in it."""
    folder = Path(__file__).parents[1] / family.__name__
    shutil.copytree(
        Path(Path(loader.__file__).parent, "huggingface", family.huggingface_repo), folder, dirs_exist_ok=True
    )
    if own_tokenizer:
        shutil.copytree(TEXT, folder / "tokenizer", dirs_exist_ok=True)
    vae = {
        "block_out_channels": [VAE["ch"] * factor for factor in VAE["ch_mult"]],
        "down_block_types": ["DownEncoderBlock2D"] * len(VAE["ch_mult"]),
        "layers_per_block": VAE["num_res_blocks"],
        "scaling_factor": TESTBED["scale_factor"],
    }
    for name, config in {"vae": vae, **encoders}.items():
        (folder / name / "config.json").write_text(json.dumps(config))
    return str(folder)


def add_family(family, telltale_key, own_tokenizer=True, **encoders):
    class Small(family):
        huggingface_repo = write_components(family, own_tokenizer, encoders)
        unet_config = {"model_channels": UNET["model_channels"]}  # noqa: RUF012
        unet_extra_config = family.unet_extra_config | {"num_heads": UNET["num_heads"], "num_head_channels": -1}
        required_keys = (telltale_key,)

        class latent_format(family.latent_format):  # Neo takes the scale from here, not from the VAE's config
            def __init__(self):
                super().__init__()
                self.scale_factor = TESTBED["scale_factor"]

    model_list.models.append(Small)
    for engine in loader.possible_models:  # Neo goes by the exact class
        if family in engine.matched_guesses:
            engine.matched_guesses.append(Small)


add_family(model_list.SD15, "cond_stage_model.transformer.text_model.final_layer_norm.bias", text_encoder=CLIP)
if hasattr(model_list, "SD20"):  # Neo has dropped it
    add_family(model_list.SD20, "cond_stage_model.model.ln_final.bias", own_tokenizer=False, text_encoder=OPEN_CLIP)
add_family(model_list.SDXL, "conditioner.embedders.1.model.ln_final.bias", text_encoder=CLIP, text_encoder_2=OPEN_CLIP)

# Forge skips textual inversions that are not as wide as the family's stock text encoder.
classic_engine.EmbeddingDatabase = lambda tokenizer, width: textual_inversion.EmbeddingDatabase(
    tokenizer, CLIP["hidden_size"] * (2 if width == 2048 else 1)
)
