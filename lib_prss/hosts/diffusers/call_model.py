"""The model as one call of a pipeline has set it up."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...model.protocol import Condition
from .logs import muted
from .loras import describe_loras, networks_of
from .model import DiffusersModel

# Joins SDXL's two prompts into one text. Search takes it for syntax, and rewords each side by itself.
SECOND_PROMPT = " | <prompt:2> "
_AT_SECOND_PROMPT = re.compile(r"\s*\|?\s*<prompt:2>\s*")


class CallModel(DiffusersModel):
    def __init__(self, pipeline: Any, shape: Sequence[int], clip_skip: int | None) -> None:
        super().__init__(pipeline, shape[-1] * pipeline.vae_scale_factor, shape[-2] * pipeline.vae_scale_factor)
        self.fixed_networks = describe_loras(networks_of(pipeline))
        self.clip_skip, self.log_sigmas = clip_skip, self.sigmas.log().numpy()
        self.identity += f" clip skip {clip_skip}" if clip_skip else ""
        # The name of an empty prompt's condition, which need not be the unconditional one.
        self.empty_prompt = ""
        # What the pipeline tells its U-Net: SDXL's sizes, and for each noise level a timestep that may not be whole.
        self.own_frame: Tensor | None = None
        self.own_timesteps: dict[float, Tensor] = {}

    def readings(self, prompt: str, is_negative: bool = False) -> list[str]:
        return [prompt if prompt or is_negative else self.empty_prompt]

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        """diffusers skips CLIP's layers for the prompt alone, and not for the unconditional."""
        worded = [text for text in texts if text]
        options: dict[str, Any] = {"clip_skip": self.clip_skip}
        firsts = worded
        if self.is_xl:
            halves = [_AT_SECOND_PROMPT.split(text, maxsplit=1) for text in worded]
            firsts, options["prompt_2"] = [half[0] for half in halves], [half[-1] for half in halves]
        # The report says once that a prompt was cut. diffusers would say so of each alternative.
        with muted(self.pipeline.encode_prompt.__module__, "was truncated"):
            conditions = iter(self._encode(firsts, **options) if worded else ())
        return [next(conditions) if text else DiffusersModel.encode(self, [""])[0] for text in texts]

    def cut_off(self, text: str) -> str:
        halves = _AT_SECOND_PROMPT.split(text, maxsplit=1) if self.is_xl else [text]
        return " ".join(filter(None, map(super().cut_off, halves)))

    def level_of(self, timestep: Tensor) -> float:
        """The noise level of one of the scheduler's timesteps. Predictions at that level are then made at it."""
        logarithm = np.interp(float(timestep), np.arange(len(self.sigmas)), self.log_sigmas)
        is_top = float(timestep) > len(self.sigmas) - 1.01
        sigma = self.sigma_max if is_top else float(np.exp(logarithm))
        self.own_timesteps[sigma] = timestep
        return sigma

    def timestep(self, sigma: float) -> Tensor | int:
        return self.own_timesteps[sigma] if sigma in self.own_timesteps else super().timestep(sigma)

    def frame(self, shape: Sequence[int]) -> list[float]:
        return super().frame(shape) if self.own_frame is None else self.own_frame.tolist()

    def for_shape(self, shape: Sequence[int]) -> "CallModel":
        """A calibration serves other calls too, so it takes neither this one's sizes nor its timesteps."""
        general = copy.copy(self)
        general.own_frame, general.own_timesteps, general.empty_prompt = None, {}, ""
        return general
