"""Refuses by name the pipelines and the arguments that PRSS cannot judge."""

from collections.abc import Mapping
from typing import Any

from ...errors import Refused

PIPELINES = (
    "StableDiffusionPipeline",
    "StableDiffusionXLPipeline",
    "StableDiffusionImg2ImgPipeline",
    "StableDiffusionXLImg2ImgPipeline",
)
_IMAGE_PROMPT = "a picture that serves as a prompt is outside its checks"
_SPLIT_RUN = "only a picture that one model draws to the end can be checked"
UNJUDGED_ARGUMENTS = {
    "ip_adapter_image": _IMAGE_PROMPT,
    "ip_adapter_image_embeds": _IMAGE_PROMPT,
    "denoising_start": _SPLIT_RUN,
    "denoising_end": _SPLIT_RUN,
}


def is_xl(pipeline: Any) -> bool:
    return "XL" in type(pipeline).__name__


def is_img2img(pipeline: Any) -> bool:
    return "Img2Img" in type(pipeline).__name__


def check_pipeline(pipeline: Any) -> None:
    if (name := type(pipeline).__name__) not in PIPELINES:
        raise Refused(f"PRSS judges txt2img and img2img of the SD 1, SD 2 and SDXL families, not this {name}.")
    unet, scheduler = pipeline.unet.config, pipeline.scheduler
    has_training_levels = hasattr(scheduler, "alphas_cumprod") and scheduler.config.get("timestep_type") != "continuous"
    prediction = scheduler.config.get("prediction_type", "epsilon")
    unjudged = {
        f"a U-Net of {unet.in_channels} input channels, as for inpainting": unet.in_channels != 4,
        "a U-Net that takes the guidance scale as an input, as LCM's does": unet.time_cond_proj_dim is not None,
        "an IP-Adapter": str(unet.encoder_hid_dim_type).startswith("ip_"),
        f"this {type(scheduler).__name__}": not has_training_levels,
        f"the prediction type {prediction!r}": prediction not in ("epsilon", "v_prediction"),
        "no text encoder": getattr(pipeline, "text_encoder_2" if is_xl(pipeline) else "text_encoder") is None,
    }
    for what, applies in unjudged.items():
        if applies:
            raise Refused(f"PRSS cannot judge a {name} with {what}.")


def check_arguments(pipeline: Any, arguments: Mapping[str, Any]) -> None:
    unjudged = dict(UNJUDGED_ARGUMENTS)
    if is_img2img(pipeline) and is_xl(pipeline):
        unjudged["latents"] = "in img2img it must know the source from the noise. Give clean latents as `image`"
    for name, why in unjudged.items():
        if arguments.get(name) is not None:
            raise Refused(f"PRSS cannot judge a call with `{name}`: {why}.")
    if others := set(arguments["cross_attention_kwargs"] or ()) - {"scale"}:
        raise Refused(f"PRSS cannot judge a call with {min(others)!r} in `cross_attention_kwargs`, only with 'scale'.")
