"""The loaded checkpoint behind the core's protocol, as far as all hosts agree."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from modules import devices, extra_networks, processing, prompt_parser, shared
from PIL.Image import Image
from torch import Tensor

from ....errors import Refused
from ....model import generators
from ....model.batching import is_out_of_memory
from ....model.protocol import Condition
from . import pixels

# Settings that change what the U-Net predicts for the same text and noise. No host has them all.
SETTINGS_THAT_MOVE_SCORES = (
    "CLIP_stop_at_last_layers",
    "sdxl_clip_l_skip",
    "sdxl_crop_top",
    "sdxl_crop_left",
    "sdxl_refiner_low_aesthetic_score",
    "sdxl_refiner_high_aesthetic_score",
    "fp8_storage",
    "sd_unet",
    "sd_text_encoder",
    "forge_additional_modules",
    "forge_unet_storage_dtype",
)
CHUNK = 77
FLOW_MODEL = "a flow model such as SD3 or Flux"


class Part(NamedTuple):
    """One of the prompts that AND joins, as (last step, text) pairs."""

    weight: float
    schedule: list[tuple[int, str]]

    def text_at(self, step: int) -> str:
        return next((text for last, text in self.schedule if step <= last), self.schedule[0][1])


def as_condition(cond: Any) -> Condition:
    return dict(cond) if isinstance(cond, dict) else {"crossattn": cond}


def unmarked(condition: Condition) -> Condition:
    """A view without the token that ControlNet puts first, to tell prompts from negative prompts."""
    tokens = condition["crossattn"]
    return {**condition, "crossattn": tokens[1:]} if len(tokens) % CHUNK == 1 else condition


def padded(condition: Condition, tokens: int) -> Condition:
    """Cut to length, or filled up with its last token as the host fills up a batch."""
    own = condition["crossattn"]
    return {**condition, "crossattn": own[torch.arange(tokens, device=own.device).clamp(max=len(own) - 1)]}


def native_side() -> int:
    """Of the pictures that the loaded checkpoint's family was trained on."""
    return 1024 if getattr(shared.sd_model, "is_sdxl", False) else 512


def loaded_loras() -> list[Any]:
    return getattr(sys.modules.get("networks"), "loaded_networks", [])


def _spellings_of_settings() -> tuple[list[Any], list[Any]]:
    """As the host declares them, and as Apply settings stores them, with 6 for 6.0. Stored calibrations have either."""
    declared, applied = [], []
    for name in SETTINGS_THAT_MOVE_SCORES:
        value = getattr(shared.opts, name, None)
        is_whole = type(value) in (int, float) and float(value or 0).is_integer()
        applied.append(int(value or 0) if is_whole else value)
        declared.append(float(value or 0) if is_whole and type(shared.opts.get_default(name)) is float else applied[-1])
    return declared, applied


def batches_both_prompts() -> bool:
    """People switch this off to save memory. Neo has no such switch."""
    return bool(getattr(shared.opts, "batch_cond_uncond", True))


def coarse_precisions(*dtypes: torch.dtype | str | None) -> str:
    """For a model's identity. fp16 scores as fp32 does, but bf16's rounding alone is a third of a threshold."""
    return "".join(f" {dtype}" for dtype in dict.fromkeys(dtypes) if dtype not in (None, torch.float16, torch.float32))


def refuse_family(family: str) -> Refused:
    return Refused(f"PRSS cannot judge {family}. Switch PRSS off, or use an SD 1, SD 2 or SDXL checkpoint.")


def _refuse_unknown_family(model: Any) -> None:
    unknown = {
        FLOW_MODEL: getattr(model, "is_sd3", False),
        "an InstructPix2Pix model": getattr(model, "cond_stage_key", None) == "edit",
        "a depth model": getattr(model, "depth_model", None) is not None,
        "an unCLIP model": getattr(getattr(model, "model", None), "conditioning_key", None) == "crossattn-adm",
    }
    for family, matches in unknown.items():
        if matches:
            raise refuse_family(family)


class WebUIModel(ABC):
    """`steps` are the first pass's and, in the hires pass, its own: prompt schedules depend on them."""

    survives_refiner: bool
    # The function of the host's `sd_models` that puts a refiner in the checkpoint's place.
    checkpoint_loader = "reload_model_weights"
    # Where a neighbour divides the frame among prompts.
    splits_at_break = False
    region_negatives: Sequence[str] = ()

    def __init__(self, p: Any, size: tuple[int, int], steps: tuple[int, int | None]) -> None:
        model = shared.sd_model
        _refuse_unknown_family(model)
        self.size, self.steps, self.checkpoint = size, steps, model.sd_checkpoint_info
        self.device = devices.device
        # As many rows as the host runs at once.
        self.batch_rows = p.batch_size * (2 if batches_both_prompts() else 1)
        self.sigmas = self._read_sigmas(model).float().cpu()
        self.sigma_max = float(self.sigmas[-1])
        self.names = frozenset(name.lower() for name in self._read_embeddings(model))
        self.networks = self._read_networks(model)
        self.parsed: dict[tuple[str, bool], list[Part]] = {}

        file = Path(self.checkpoint.filename)
        weights = self.checkpoint.sha256 or (file, file.stat().st_size, file.stat().st_mtime_ns)
        self.identity, self.former_identity = (
            f"{weights} {self.sigma_max:.3g} {settings} {bool(p.tiling)} {self._read_variant(model)}"
            for settings in _spellings_of_settings()
        )

    @abstractmethod
    def _read_sigmas(self, model: Any) -> Tensor:
        """The noise levels of training, rising."""

    @abstractmethod
    def _read_embeddings(self, model: Any) -> list[str]: ...

    @abstractmethod
    def _read_networks(self, model: Any) -> str: ...

    @abstractmethod
    def _read_variant(self, model: Any) -> str:
        """What else on this host moves the scores."""

    @classmethod
    @abstractmethod
    def standing_by(cls, p: Any) -> AbstractContextManager[None]:
        """Sets up the chosen checkpoint as the host does for a job."""

    @classmethod
    def running_job(cls) -> AbstractContextManager[None]:
        """Round the host's main loop. If that fails, it puts back what the host had changed in the checkpoint."""
        return nullcontext()

    @abstractmethod
    def _encoding(self) -> AbstractContextManager[Any]:
        """The encoder notes what it meets for the infotext, and that is about the user's prompt alone."""

    @abstractmethod
    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor: ...

    @abstractmethod
    def _scaled_networks(self, share: float) -> AbstractContextManager[None]: ...

    def networks_at(self, share: float) -> AbstractContextManager[None]:
        return self._scaled_networks(share) if self.networks and share < 1 else nullcontext()

    @abstractmethod
    def down_blocks(self) -> torch.nn.Module: ...

    @abstractmethod
    def count_tokens(self, text: str) -> int: ...

    @property
    def is_loaded(self) -> bool:
        return bool(shared.sd_model.sd_checkpoint_info == self.checkpoint)

    @staticmethod
    def bring_back(checkpoint: Any) -> None:
        """Loads a checkpoint as the job had it before a refiner took its place, on a host that `survives_refiner`."""
        raise Refused("PRSS cannot judge this job: its checkpoint was replaced while it ran.")

    def load(self) -> Any:
        if not self.is_loaded:
            self.bring_back(self.checkpoint)
        return shared.sd_model

    def parts(self, prompt: str, is_negative: bool = False) -> list[Part]:
        if (prompt, is_negative) not in self.parsed:
            # In a negative prompt, AND and LoRA tags are only words.
            weights, texts = [(0, 1.0)], [prompt]
            if not is_negative:
                (weights,), texts, _ = prompt_parser.get_multicond_prompt_list([extra_networks.parse_prompt(prompt)[0]])
            self.parsed[prompt, is_negative] = [Part(weight, self._schedule(texts[i])) for i, weight in weights]
        return self.parsed[prompt, is_negative]

    def _schedule(self, text: str) -> list[tuple[int, str]]:
        if "[" not in text:  # the host's parser is slow on long prompts
            return [(sys.maxsize, text)]
        old_way = [True] if getattr(shared.opts, "use_old_scheduling", False) else []  # Neo's parser has no such way
        (schedule,) = prompt_parser.get_learned_conditioning_prompt_schedules([text], *self.steps, *old_way)
        return [(last, words) for last, words in schedule]

    def readings(self, prompt: str, is_negative: bool = False) -> list[str]:
        prompts = [prompt, *self.region_negatives] if is_negative else [prompt]
        texts = (text for own in prompts for part in self.parts(own, is_negative) for _, text in part.schedule)
        return [section for text in texts for section in self.sections(text)]

    def sections(self, text: str) -> list[str]:
        """The stretches of a text that each draw on their own."""
        return re.split(r"\bBREAK\b", text) if self.splits_at_break else [text]

    @abstractmethod
    def _keeping_unet_loaded(self) -> AbstractContextManager[None]:
        """Where memory is short, the host moves the U-Net out for each text, and a search encodes many in turn."""

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        self.load()
        try:
            # The text encoder gets the room that the U-Net needs only while it runs.
            with self._keeping_unet_loaded():
                return self._encode(texts)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        return self._encode(texts)

    def _encode(self, texts: Sequence[str]) -> list[Condition]:
        model, (width, height), conditions = self.load(), self.size, []
        with self._encoding(), devices.autocast():
            # One at a time, as the host does: in a batch, texts change one another's length and emphasis.
            for text in texts:
                # As a negative prompt, "" is SDXL's true unconditional: zeros.
                batch = prompt_parser.SdConditioning([text], is_negative_prompt=not text, width=width, height=height)
                conditions.append({key: x[0] for key, x in as_condition(model.get_learned_conditioning(batch)).items()})
        return conditions

    @property
    def native_side(self) -> int:
        return native_side()

    def latent_of(self, picture: Image) -> Tensor:
        return pixels.encoded(picture, picture.size)

    def decoded(self, latents: Tensor) -> Sequence[Tensor]:
        return pixels.decoded(latents)

    def decode(self, latent: Tensor) -> Image:
        return pixels.as_picture(self.decoded(latent[None].to(self.device))[0])

    @cached_property
    def _empty_canvas(self) -> Tensor:
        """What an inpainting model is shown in txt2img. Its VAE draws random numbers that the job must not miss."""
        rewind = generators.bookmark(self.device)
        canvas = processing.txt2img_image_conditioning(self.load(), torch.zeros(1, device=self.device), *self.size)
        rewind()
        return canvas

    def for_shape(self, shape: Sequence[int]) -> "WebUIModel":
        resized = copy(self)
        resized.size = 8 * shape[-1], 8 * shape[-2]
        vars(resized).pop("_empty_canvas", None)
        return resized
