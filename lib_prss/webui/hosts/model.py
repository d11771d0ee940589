"""The WebUI's loaded checkpoint behind the core's protocol."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from modules import devices, extra_networks, processing, prompt_parser, sd_hijack, sd_models, shared
from torch import Tensor

from ...errors import Refused
from ...model import Condition, denoise, stack
from ..patching import emptied, swapped
from . import hypertile

# Settings that change what the U-Net predicts for the same text and noise.
SETTINGS_THAT_MOVE_SCORES = ("CLIP_stop_at_last_layers", "sdxl_clip_l_skip", "fp8_storage", "sd_unet")


class Part(NamedTuple):
    """One of the prompts that AND joins, as (last step, text) pairs."""

    weight: float
    schedule: list[tuple[int, str]]

    def text_at(self, step: int) -> str:
        return next((text for last, text in self.schedule if step <= last), self.schedule[0][1])


def as_condition(cond: Any) -> Condition:
    return dict(cond) if isinstance(cond, dict) else {"crossattn": cond}


def as_host_cond(conditions: Sequence[Condition], image_cond: Tensor) -> dict[str, Any]:
    batch = stack(conditions)
    text = batch if "vector" in batch else {"c_crossattn": [batch["crossattn"]]}
    return {**text, "c_concat": [image_cond]}


def _loras() -> list[Any]:
    return getattr(sys.modules.get("networks"), "loaded_networks", [])


def _refuse_unknown_family(model: Any) -> None:
    unknown = {
        "a flow model such as SD3": getattr(model, "is_sd3", False) or not hasattr(model, "alphas_cumprod"),
        "an InstructPix2Pix model": getattr(model, "cond_stage_key", None) == "edit",
        "a depth model": getattr(model, "depth_model", None) is not None,
        "an unCLIP model": getattr(model.model, "conditioning_key", None) == "crossattn-adm",
    }
    for family, matches in unknown.items():
        if matches:
            raise Refused(f"PRSS cannot judge {family}. Switch PRSS off, or use an SD 1, SD 2 or SDXL checkpoint.")


class WebUIModel:
    """`steps` are the first pass's and, in the hires pass, its own: prompt schedules depend on them."""

    def __init__(self, p: Any, size: tuple[int, int], steps: tuple[int, int | None]) -> None:
        model = shared.sd_model
        _refuse_unknown_family(model)
        self.size, self.steps, self.checkpoint = size, steps, model.sd_checkpoint_info
        self.device, self.batch_rows = devices.device, p.batch_size * (2 if shared.opts.batch_cond_uncond else 1)
        self.predicts_v = model.parameterization == "v"
        alphas = model.alphas_cumprod.float().cpu()
        self.sigmas = ((1 - alphas) / alphas).sqrt()
        self.sigma_max = float(self.sigmas[-1])
        self.names = frozenset(name.lower() for name in sd_hijack.model_hijack.embedding_db.word_embeddings)
        self.parsed: dict[str, list[Part]] = {}

        file = Path(self.checkpoint.filename)
        weights = self.checkpoint.sha256 or (file, file.stat().st_size, file.stat().st_mtime_ns)
        settings = [getattr(shared.opts, name, None) for name in SETTINGS_THAT_MOVE_SCORES]
        merging = getattr(model, "applied_token_merged_ratio", 0)
        self.identity = f"{weights} {self.predicts_v} {self.sigma_max:.3g} {settings} {bool(p.tiling)} {merging or 0}"
        # An extension that replaces the U-Net's forward, as ControlNet does, must not set the threshold for other jobs.
        self.identity += getattr(model.model.diffusion_model.forward, "__qualname__", "")
        loras = [(net.name, net.mtime, net.te_multiplier, net.unet_multiplier, net.dyn_dim) for net in _loras()]
        hypernetworks = [
            (net.filename, [m.multiplier for m, _ in net.layers.values()]) for net in shared.loaded_hypernetworks
        ]
        self.networks = " ".join(map(repr, loras + hypernetworks))

    @property
    def is_loaded(self) -> bool:
        return bool(shared.sd_model.sd_checkpoint_info == self.checkpoint)

    def load(self) -> Any:
        """Brings this checkpoint back, if a refiner has taken its place."""
        if not self.is_loaded:
            with sd_models.SkipWritingToConfig():
                sd_models.reload_model_weights(info=self.checkpoint)
        return shared.sd_model

    def parts(self, prompt: str) -> list[Part]:
        if prompt not in self.parsed:
            (weights,), texts, _ = prompt_parser.get_multicond_prompt_list([extra_networks.parse_prompt(prompt)[0]])
            self.parsed[prompt] = [Part(weight, self._schedule(texts[index])) for index, weight in weights]
        return self.parsed[prompt]

    def _schedule(self, text: str) -> list[tuple[int, str]]:
        if "[" not in text:  # the host's parser is slow on long prompts
            return [(sys.maxsize, text)]
        schedules = prompt_parser.get_learned_conditioning_prompt_schedules
        return [(last, words) for last, words in schedules([text], *self.steps, shared.opts.use_old_scheduling)[0]]

    def readings(self, prompt: str) -> list[str]:
        return list(dict.fromkeys(text for part in self.parts(prompt) for _, text in part.schedule))

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        model, (width, height), conditions = self.load(), self.size, []
        # The encoder notes what it meets for the infotext, and that is about the user's prompt alone.
        with swapped(sd_hijack.model_hijack, "extra_generation_params", {}), devices.autocast():
            # One at a time, as the host does: in a batch, texts change one another's length and emphasis.
            for text in texts:
                # As a negative prompt, "" is SDXL's true unconditional: zeros.
                batch = prompt_parser.SdConditioning([text], is_negative_prompt=not text, width=width, height=height)
                conditions.append({key: x[0] for key, x in as_condition(model.get_learned_conditioning(batch)).items()})
        return conditions

    @cached_property
    def _empty_canvas(self) -> Tensor:
        """What an inpainting model is shown in txt2img. Its VAE draws random numbers that the job must not miss."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            row = torch.zeros(1, device=self.device)
            return processing.txt2img_image_conditioning(self.load(), row, *self.size)

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        cond = as_host_cond(conditions, self._empty_canvas.expand(len(latents), -1, -1, -1))
        timesteps = latents.new_full([len(latents)], int((self.sigmas - sigma).abs().argmin()))
        model = self.load()
        with hypertile.suspended():
            return denoise(lambda x: model.apply_model(x, timesteps, cond), latents, sigma, self.predicts_v)

    def for_shape(self, shape: Sequence[int]) -> "WebUIModel":
        resized = copy(self)
        resized.size = 8 * shape[-1], 8 * shape[-2]
        vars(resized).pop("_empty_canvas", None)
        return resized

    @contextmanager
    def without_networks(self) -> Iterator[None]:
        # Each layer compares its weights with these lists whenever it runs.
        with emptied(_loras()), emptied(shared.loaded_hypernetworks):
            yield

    def down_blocks(self) -> torch.nn.Module:
        return self.load().model.diffusion_model.input_blocks

    def count_tokens(self, text: str) -> int:
        return int(sd_hijack.model_hijack.get_prompt_lengths(text)[0])
