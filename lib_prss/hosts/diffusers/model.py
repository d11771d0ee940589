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
from .support import PIPELINES, check_pipeline, is_xl
from .weights import fingerprint, weights_of

MODEL_FILES = (".safetensors", ".ckpt")
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# What SDXL's refiner is told in place of a target size. It is diffusers' default.
AESTHETIC_SCORE = 6.0
STATES_V = re.compile(r"""^[^#\n]*(parameterization["']?:\s*["']?v\b|\.VScaling\b)""", re.MULTILINE)


def load_pipeline(source: str, device: str | None = None, config: str | None = None) -> Any:
    """Loads a diffusers folder, a hub name, or a .safetensors checkpoint."""
    if not Path(source).exists() and (source.endswith(MODEL_FILES) or not HUB_NAME.fullmatch(source)):
        raise Refused(f"Cannot load the model {source}: there is no such file or folder.")
    import diffusers
    import transformers

    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.float32 if device.startswith("cpu") else torch.float16
    try:
        if not Path(source).is_file():
            return diffusers.DiffusionPipeline.from_pretrained(source, dtype=dtype).to(device)
        return _load_file(Path(source), config, dtype).to(device)
    except Exception as error:
        taken_for = "" if Path(source).exists() else "there is no such file or folder, and as a name on the hub: "
        raise Refused(f"Cannot load the model {source}: {taken_for}{error}") from error


def _load_file(file: Path, config: str | None, dtype: torch.dtype) -> Any:
    import diffusers

    with safe_open(file, "pt") as checkpoint:
        keys = set(checkpoint.keys())
    if not config and any(key.startswith("cond_stage_model.model.") for key in keys):
        raise ValueError("an SD 2 file needs --config, since the hub no longer has the one that diffusers asks for")
    family = getattr(diffusers, PIPELINES[any(key.startswith("conditioner.") for key in keys)])
    pipeline = family.from_single_file(str(file), config=config, dtype=dtype)
    if stated := _stated_schedule(file, keys):
        # Not every scheduler can rescale.
        pipeline.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipeline.scheduler.config, **stated)
    return pipeline


def _stated_schedule(file: Path, keys: Collection[str]) -> dict[str, Any]:
    """What a file tells the WebUIs, by a key or by a .yaml beside it. diffusers reads neither, and would draw noise."""
    beside = file.with_suffix(".yaml")
    described = beside.read_text(errors="replace") if beside.is_file() else ""
    # A rescaled schedule must start from its last timestep.
    stated: dict[str, Any] = {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"} if "ztsnr" in keys else {}
    if "v_pred" in keys or STATES_V.search(described):
        stated["prediction_type"] = "v_prediction"
    return stated


def as_conditions(tokens: Any, vectors: Any = None) -> list[Condition]:
    """From the batches that `encode_prompt` returns."""
    if vectors is None:
        return [{"crossattn": own} for own in tokens]
    return [{"crossattn": own, "vector": vector} for own, vector in zip(tokens, vectors, strict=True)]


def _variant(unet: Any, dtype: torch.dtype) -> str:
    """What moves the scores besides the weights. fp16 scores as fp32 does."""
    freeu = [getattr(unet.up_blocks[0], factor, None) for factor in ("s1", "s2", "b1", "b2")]
    return (f" FreeU {freeu}" if all(freeu) else "") + (" bf16" if dtype == torch.bfloat16 else "")


class DiffusersModel:
    lora_share = 1.0
    fixed_networks: str | None = None

    def __init__(self, pipeline: Any, width: int | None = None, height: int | None = None) -> None:
        check_pipeline(pipeline)
        self.pipeline, prediction = pipeline, pipeline.scheduler.config.get("prediction_type")
        self.is_xl, self.predicts_v = is_xl(pipeline), prediction == "v_prediction"
        # SDXL's refiner has only the second.
        self.tokenizer = pipeline.tokenizer_2 if pipeline.tokenizer is None else pipeline.tokenizer
        self.most_tokens = self.tokenizer.model_max_length - 2
        self.native_side = pipeline.unet.config.sample_size * pipeline.vae_scale_factor
        self.width, self.height = width or self.native_side, height or self.native_side
        self.shape = (4, self.height // pipeline.vae_scale_factor, self.width // pipeline.vae_scale_factor)
        # img2img leaves some schedulers' table on the GPU.
        alphas = pipeline.scheduler.alphas_cumprod.cpu().double().clamp(min=2**-24)
        self.sigmas = ((1 - alphas) / alphas).sqrt()
        self.sigma_max = float(self.sigmas[-1])
        self.dtype = pipeline.unet.dtype  # diffusers visits every layer to tell
        checkpoint = fingerprint(weight for network in networks_of(pipeline) for weight in weights_of(network))
        self.identity = f"{checkpoint} {prediction} {self.sigma_max:.3g}{_variant(pipeline.unet, self.dtype)}"
        embeddings = set(self.tokenizer.get_added_vocab()) - set(self.tokenizer.all_special_tokens)
        self.names = frozenset(name.lower() for name in embeddings)
        self.device = pipeline._execution_device
        self.batch_rows = rows_at_once(self.shape)

    @property
    def networks(self) -> str:
        """At their full weights, whatever share they are at for the moment."""
        return describe_loras(networks_of(self.pipeline)) if self.fixed_networks is None else self.fixed_networks

    def readings(self, prompt: str, is_negative: bool = False) -> list[str]:
        return [prompt]

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        # SDXL was trained with zeros as its unconditional.
        return [
            {key: torch.zeros_like(values) for key, values in condition.items()}
            if self.is_xl and not text
            else condition
            for text, condition in zip(texts, self._encode(texts), strict=True)
        ]

    @torch.no_grad()
    def _encode(self, texts: Sequence[str], **options: Any) -> list[Condition]:
        encoded = self.pipeline.encode_prompt(
            list(texts), device=self.device, num_images_per_prompt=1, do_classifier_free_guidance=False, **options
        )
        return as_conditions(*encoded[::2])

    def timestep(self, sigma: float) -> Tensor | int:
        return int((self.sigmas - sigma).abs().argmin())

    def frame(self, shape: Sequence[int]) -> list[float]:
        """What SDXL is told about a picture: its first size, its crop, and its size now."""
        size = [side * self.pipeline.vae_scale_factor for side in shape[-2:]]
        return [*size, 0, 0, *([AESTHETIC_SCORE] if self.pipeline.config.get("requires_aesthetics_score") else size)]

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        unet, batch, timestep, added = self.pipeline.unet, stack(conditions), self.timestep(sigma), None
        if self.is_xl:
            frame = batch["vector"].new_tensor(self.frame(latents.shape))
            added = {"text_embeds": batch["vector"], "time_ids": frame.expand(len(latents), -1)}

        def network(noisy: Tensor) -> Tensor:
            return unet(noisy.to(self.dtype), timestep, batch["crossattn"], added_cond_kwargs=added).sample

        return denoise(network, latents, sigma, self.predicts_v)

    def for_shape(self, shape: Sequence[int]) -> "DiffusersModel":
        return self

    @contextmanager
    def networks_at(self, share: float) -> Iterator[None]:
        """Text encoders keep their LoRAs until the share is 0, since a text is encoded once for all shares."""
        networks, former = networks_of(self.pipeline), (self.fixed_networks, self.lora_share)
        self.fixed_networks, self.lora_share = self.networks, share * self.lora_share
        try:
            with scaled(lora_layers(*(networks[:1] if share else networks)) if share != 1 else (), share):
                yield
        finally:
            self.fixed_networks, self.lora_share = former

    def down_blocks(self) -> torch.nn.Module:
        return self.pipeline.unet.down_blocks

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.tokenize(text, verbose=False))

    def cut_off(self, text: str) -> str:
        """The end of a text that is too long for the text encoder, or ""."""
        tokens = self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        return self.tokenizer.decode(tokens[self.most_tokens :]).strip()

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
