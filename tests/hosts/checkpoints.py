"""Small checkpoints in each shape that the WebUI treats differently, and the test-only extensions they need."""

import json
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from lib_prss.bench.testbed.export import export_checkpoint

# On AUTOMATIC1111, these replace `--no-half --precision full`, and need `write_half_extension`.
HALF_FLAGS = ("--precision", "half")

_UNET = "model.diffusion_model."
_CONV_IN = f"{_UNET}input_blocks.0.0.weight"
_WIDTH = 64  # of the testbed's U-Net and of every text encoder
_OPEN_CLIP = {"arch": "prss-tiny", "version": None, "layer": "penultimate"}
_OPEN_CLIP_LAYERS = 2
_OPEN_CLIP_TOKENS = 49408  # the WebUI always uses OpenCLIP's own tokenizer
_SIZE_KEYS = ("original_size_as_tuple", "crop_coords_top_left", "target_size_as_tuple")
_SIZE_WIDTH = 256  # fixed in Forge

_OPEN_CLIP_SCRIPT = """\
from pathlib import Path

import open_clip

open_clip.add_model_config(Path(__file__).parent)
"""

_HALF_SCRIPT = """\
import torch
import torch.nn.functional as F
from modules import sd_hijack_optimizations


def widen(value):
    if value is torch.float16:  # as in softmax(dtype=...)
        return torch.float32
    return value.float() if torch.is_tensor(value) and value.is_floating_point() else value


def through_float(kernel):
    def run(*args, **kwargs):
        types = {x.dtype for x in (*args, *kwargs.values()) if torch.is_tensor(x) and x.is_floating_point()}
        # Mixed types go to the kernel as they are, so that a mismatch still raises.
        if types != {torch.float16}:
            return kernel(*args, **kwargs)
        return kernel(*map(widen, args), **{key: widen(x) for key, x in kwargs.items()}).half()

    return run


for owner, names in [
    (F, "conv2d linear group_norm layer_norm gelu silu softmax interpolate scaled_dot_product_attention"),
    (torch, "bmm baddbmm einsum matmul sigmoid exp clamp"),
    (torch.Tensor, "softmax __matmul__"),
    (sd_hijack_optimizations, "einsum"),  # imported by name before extensions load
]:
    for name in names.split():
        setattr(owner, name, through_float(getattr(owner, name)))
"""


def write_checkpoints(folder: Path) -> None:
    """Writes a `.safetensors` and a `.yaml` for each. They hold absolute paths, so cannot be moved.

    `sd2` and the SDXL ones need `write_open_clip_extension`. `pix2pix` works in img2img only, as real ones do.
    """
    folder.mkdir(parents=True, exist_ok=True)
    testbed = export_checkpoint(folder, "testbed")
    state = load_file(testbed)
    model = json.loads(testbed.with_suffix(".yaml").read_text())["model"]
    generator = torch.Generator().manual_seed(0)

    def write(name, state, model):
        # The name in the header gives equal weights different hashes.
        save_file(state, folder / f"{name}.safetensors", metadata={"name": name})
        (folder / f"{name}.yaml").write_text(json.dumps({"model": model}, indent=2))

    write("testbed-twin", state, model)
    # Deaf to every prompt, so it memorizes none.
    write("wordless", {key: 0 * x if "attn2.to_v" in key else x for key, x in state.items()}, model)
    # It predicts no velocity, and so hands on what it is given. As a refiner it knows no picture.
    write("blank", {key: 0 * x if key.startswith(f"{_UNET}out.2.") else x for key, x in state.items()}, model)
    write("eps", state, _changed(model, parameterization="eps"))
    # The harness rewires the U-Net of these two.
    write("exact-eps", state, _changed(model, parameterization="eps"))
    write("few-step", state, model)

    inpainting = _changed(
        model, "ldm.models.diffusion.ddpm.LatentInpaintDiffusion", conditioning_key="hybrid", finetune_keys=None
    )
    write("inpainting", *_with_inputs(state, inpainting, 9))

    pix2pix = _changed(
        model,
        "modules.models.diffusion.ddpm_edit.LatentDiffusion",
        conditioning_key="hybrid",
        cond_stage_key="edit",
        parameterization="eps",  # this class has no v-prediction
    )
    write("pix2pix", *_with_inputs(state, pix2pix, 8))

    write("sd2", *_sd2(state, model, generator))
    sdxl = _sdxl(state, model, generator)
    write("sdxl", *sdxl)
    write("sdxl-inpainting", *_with_inputs(*sdxl, 9))


def write_open_clip_extension(extensions: Path) -> None:
    """Registers a tiny OpenCLIP architecture, in place of the stock ones' tens of millions of weights."""
    config = {
        "embed_dim": _WIDTH,
        "text_cfg": {"vocab_size": _OPEN_CLIP_TOKENS, "width": _WIDTH, "heads": 4, "layers": _OPEN_CLIP_LAYERS},
        "vision_cfg": {"image_size": 16, "patch_size": 16, "width": 64, "layers": 1},  # built, then dropped
    }
    script = _write_extension(extensions, "tiny_open_clip", _OPEN_CLIP_SCRIPT)
    script.with_name(f"{_OPEN_CLIP['arch']}.json").write_text(json.dumps(config))


def write_half_extension(extensions: Path) -> None:
    """Supplies the fp16 CPU kernels that torch 2.1 lacks: they compute in float32 and round the result to half."""
    _write_extension(extensions, "cpu_half", _HALF_SCRIPT)


def _write_extension(extensions, name, source):
    script = extensions / name / "scripts" / f"{name}.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(source)
    return script


def _changed(config, target=None, **params):
    return {"target": target or config["target"], "params": deepcopy(config["params"]) | params}


def _with_inputs(state, model, channels):
    """The new input channels have zero weights, so the model draws what it drew before."""
    key = "network_config" if "network_config" in model["params"] else "unet_config"
    weight = torch.nn.functional.pad(state[_CONV_IN], (0, 0, 0, 0, 0, channels - 4))
    return state | {_CONV_IN: weight}, _changed(model, **{key: _changed(model["params"][key], in_channels=channels)})


def _part(state, prefix, new_prefix=None):
    return {key.replace(prefix, new_prefix or prefix): value for key, value in state.items() if key.startswith(prefix)}


def _random(shapes, generator):
    state = {}
    for key, shape in sorted(shapes.items()):
        noise = torch.randn(shape, generator=generator)
        if len(shape) > 1:
            state[key] = noise if "token_embedding" in key else noise / noise[0].numel() ** 0.5
        else:
            # Norms' gains near 1. Biases above 0, because the WebUI's emphasis divides by the embedding's mean.
            state[key] = 0.02 * noise + (1 if key.endswith("weight") else 0.1)
    return {key: weight.half() for key, weight in state.items()}


def _unet_shapes(state, context):
    return {
        key: (len(weight), context) if key.endswith(("attn2.to_k.weight", "attn2.to_v.weight")) else weight.shape
        for key, weight in _part(state, _UNET).items()
    }


def _layer_shapes(prefix, *shape):
    return {f"{prefix}weight": shape, f"{prefix}bias": shape[:1]}


def _open_clip_shapes(prefix):
    shapes = {
        "token_embedding.weight": (_OPEN_CLIP_TOKENS, _WIDTH),
        "positional_embedding": (77, _WIDTH),
        "text_projection": (_WIDTH, _WIDTH),
        **_layer_shapes("ln_final.", _WIDTH),
    }
    block = {
        "ln_1.": (_WIDTH,),
        "attn.in_proj_": (3 * _WIDTH, _WIDTH),
        "attn.out_proj.": (_WIDTH, _WIDTH),
        "ln_2.": (_WIDTH,),
        "mlp.c_fc.": (4 * _WIDTH, _WIDTH),
        "mlp.c_proj.": (_WIDTH, 4 * _WIDTH),
    }
    for layer in range(_OPEN_CLIP_LAYERS):
        for name, shape in block.items():
            shapes |= _layer_shapes(f"transformer.resblocks.{layer}.{name}", *shape)
    return {prefix + key: shape for key, shape in shapes.items()}


def _sd2(state, model, generator):
    """The testbed's VAE, with a random U-Net and text encoder."""
    shapes = _unet_shapes(state, _WIDTH) | _open_clip_shapes("cond_stage_model.model.")
    encoder = {"target": "ldm.modules.encoders.modules.FrozenOpenCLIPEmbedder", "params": _OPEN_CLIP}
    return _part(state, "first_stage_model.") | _random(shapes, generator), _changed(model, cond_stage_config=encoder)


def _sdxl(state, model, generator):
    """The testbed's VAE and CLIP, with a random U-Net and second text encoder."""
    context, vector = 2 * _WIDTH, _WIDTH + 2 * len(_SIZE_KEYS) * _SIZE_WIDTH
    shapes = _unet_shapes(state, context) | _open_clip_shapes("conditioner.embedders.1.model.")
    shapes |= _layer_shapes(f"{_UNET}label_emb.0.0.", 4 * _WIDTH, vector)
    shapes |= _layer_shapes(f"{_UNET}label_emb.0.2.", 4 * _WIDTH, 4 * _WIDTH)
    kept = _part(state, "first_stage_model.") | _part(state, "cond_stage_model.", "conditioner.embedders.0.")

    def embedder(key, name, **params):
        return {"input_key": key, "target": f"sgm.modules.encoders.modules.{name}", "params": params}

    sd1 = model["params"]
    embedders = [
        embedder("txt", "FrozenCLIPEmbedder", **sd1["cond_stage_config"]["params"]),
        embedder("txt", "FrozenOpenCLIPEmbedder2", **_OPEN_CLIP, always_return_pooled=True, legacy=False),
        *(embedder(key, "ConcatTimestepEmbedderND", outdim=_SIZE_WIDTH) for key in _SIZE_KEYS),
    ]
    parts = "sgm.modules.diffusionmodules"
    unet = _changed(
        sd1["unet_config"],
        f"{parts}.openaimodel.UNetModel",
        context_dim=context,
        adm_in_channels=vector,
        num_classes="sequential",
    )
    del unet["params"]["image_size"]
    denoiser = {
        "weighting_config": {"target": f"{parts}.denoiser_weighting.EpsWeighting"},
        "scaling_config": {"target": f"{parts}.denoiser_scaling.EpsScaling"},
    }
    params = {
        "scale_factor": sd1["scale_factor"],
        "disable_first_stage_autocast": True,
        "network_config": unet,
        "denoiser_config": {"target": f"{parts}.denoiser.Denoiser", "params": denoiser},
        "conditioner_config": {"target": "sgm.modules.GeneralConditioner", "params": {"emb_models": embedders}},
        "first_stage_config": _changed(
            sd1["first_stage_config"], "sgm.models.autoencoder.AutoencoderKLInferenceWrapper"
        ),
    }
    return kept | _random(shapes, generator), {"target": "sgm.models.diffusion.DiffusionEngine", "params": params}
