"""A diffusers pipeline behind the core's protocol."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from safetensors import safe_open
from torch import Tensor

from ...errors import Refused
from ...model.batching import rows_at_once
from ...model.protocol import Condition, stack
from ...model.schedules import denoise
from .loras import describe_loras, lora_layers, networks_of, scaled
from .weights import fingerprint, weights_of

FAMILIES = ("StableDiffusionPipeline", "StableDiffusionXLPipeline")
STATES_V = re.compile(r"""^[^#\n]*(parameterization["']?:\s*["']?v\b|\.VScaling\b)""", re.MULTILINE)


def load_pipeline(source: str, device: str | None = None, config: str | None = None) -> Any:
    """Loads a diffusers folder, a hub name, or a .safetensors checkpoint."""
    import diffusers
    import transformers

    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.float32 if torch.device(device).type == "cpu" else torch.float16
    try:
        if not Path(source).is_file():
            return diffusers.DiffusionPipeline.from_pretrained(source, dtype=dtype).to(device)
        return _load_file(Path(source), config, dtype).to(device)
    except Exception as error:
        raise Refused(f"Cannot load the model {source}: {error}") from error


def _load_file(file: Path, config: str | None, dtype: torch.dtype) -> Any:
    import diffusers

    with safe_open(file, "pt") as checkpoint:
        keys = set(checkpoint.keys())
    if not config and any(key.startswith("cond_stage_model.model.") for key in keys):
        raise ValueError("an SD 2 file needs --config, since the hub no longer has the one that diffusers asks for")
    family = getattr(diffusers, FAMILIES[any(key.startswith("conditioner.") for key in keys)])
    pipeline = family.from_single_file(str(file), config=config, dtype=dtype)
    if stated := _stated_schedule(file, keys):
        # Not every scheduler can rescale. PRSS takes only the noise levels from it.
        pipeline.scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config, **stated)
    return pipeline


def _stated_schedule(file: Path, keys: Collection[str]) -> dict[str, Any]:
    """What a file tells the WebUIs, by a key or by a .yaml beside it. diffusers reads neither, and would draw noise."""
    beside = file.with_suffix(".yaml")
    described = beside.read_text(errors="replace") if beside.is_file() else ""
    stated: dict[str, Any] = {"rescale_betas_zero_snr": True} if "ztsnr" in keys else {}
    if "v_pred" in keys or STATES_V.search(described):
        stated["prediction_type"] = "v_prediction"
    return stated


class DiffusersModel:
    lora_share = 1.0
    fixed_networks: str | None = None

    def __init__(self, pipeline: Any, width: int | None = None, height: int | None = None) -> None:
        family, prediction = type(pipeline).__name__, pipeline.scheduler.config.get("prediction_type")
        if family not in FAMILIES or pipeline.unet.config.in_channels != 4 or prediction == "sample":
            raise Refused(f"PRSS judges text-to-image models of the SD 1, SD 2 and SDXL families, not this {family}.")
        self.pipeline = pipeline
        self.is_xl, self.predicts_v = family == FAMILIES[1], prediction == "v_prediction"
        native = pipeline.unet.config.sample_size * pipeline.vae_scale_factor
        self.width, self.height = width or native, height or native
        self.shape = (4, self.height // pipeline.vae_scale_factor, self.width // pipeline.vae_scale_factor)
        alphas = pipeline.scheduler.alphas_cumprod.double().clamp(min=2**-24)
        self.sigmas = ((1 - alphas) / alphas).sqrt()
        self.sigma_max = float(self.sigmas[-1])
        checkpoint = fingerprint(weight for network in networks_of(pipeline) for weight in weights_of(network))
        self.identity = f"{checkpoint} {prediction} {self.sigma_max:.3g}"
        self.names: frozenset[str] = frozenset()
        self.device = pipeline.device
        self.batch_rows = rows_at_once(self.shape)

    @property
    def networks(self) -> str:
        """At their full weights, whatever share they are at for the moment."""
        return describe_loras(networks_of(self.pipeline)) if self.fixed_networks is None else self.fixed_networks

    def readings(self, prompt: str, is_negative: bool = False) -> list[str]:
        return [prompt]

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> list[Condition]:
        encoded = self.pipeline.encode_prompt(
            list(texts), device=self.device, num_images_per_prompt=1, do_classifier_free_guidance=False
        )
        if self.is_xl:
            # SDXL was trained with zeros as its unconditional.
            rows = zip(map(bool, texts), encoded[0], encoded[2], strict=True)
            return [{"crossattn": keep * tokens, "vector": keep * pooled} for keep, tokens, pooled in rows]
        return [{"crossattn": text} for text in encoded[0]]

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        unet, batch, added = self.pipeline.unet, stack(conditions), None
        if self.is_xl:
            size = [side * self.pipeline.vae_scale_factor for side in latents.shape[-2:]]
            frame = batch["vector"].new_tensor([*size, 0, 0, *size])
            added = {"text_embeds": batch["vector"], "time_ids": frame.expand(len(latents), -1)}
        timestep = int((self.sigmas - sigma).abs().argmin())

        def network(noisy: Tensor) -> Tensor:
            return unet(noisy.to(unet.dtype), timestep, batch["crossattn"], added_cond_kwargs=added).sample

        return denoise(network, latents, sigma, self.predicts_v)

    def for_shape(self, shape: Sequence[int]) -> "DiffusersModel":
        return self

    @contextmanager
    def networks_at(self, share: float) -> Iterator[None]:
        """Text encoders keep their LoRAs until the share is 0, since a text is encoded once for all shares."""
        networks, former = networks_of(self.pipeline), (self.fixed_networks, self.lora_share)
        self.fixed_networks, self.lora_share = self.networks, share * self.lora_share
        try:
            with scaled(lora_layers(*(networks[:1] if share else networks)), share):
                yield
        finally:
            self.fixed_networks, self.lora_share = former

    def down_blocks(self) -> torch.nn.Module:
        return self.pipeline.unet.down_blocks

    def count_tokens(self, text: str) -> int:
        return len(self.pipeline.tokenizer.tokenize(text))

    @torch.no_grad()
    def latent_of(self, picture: Image) -> Tensor:
        """The mean of the VAE's code for a picture, at the picture's own size."""
        vae = self.pipeline.vae.float()
        pixels = self.pipeline.image_processor.preprocess(picture.convert("RGB")).to(self.device)
        return vae.encode(pixels).latent_dist.mean[0] * vae.config.scaling_factor

    @torch.no_grad()
    def decode(self, latent: Tensor) -> Image:
        vae = self.pipeline.vae.float()  # some VAEs overflow in half precision
        pixels = vae.decode(latent[None] / vae.config.scaling_factor).sample
        if getattr(self.pipeline, "safety_checker", None):
            pixels, unsafe = self.pipeline.run_safety_checker(pixels, self.device, self.pipeline.unet.dtype)
            return self.pipeline.image_processor.postprocess(pixels, do_denormalize=[not unsafe[0]])[0]
        return self.pipeline.image_processor.postprocess(pixels)[0]
