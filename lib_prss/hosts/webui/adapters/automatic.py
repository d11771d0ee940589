"""The adapter for the AUTOMATIC1111 WebUI."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from modules import devices, lowvram, sd_hijack, sd_models, shared
from modules.sd_samplers_timesteps import CFGDenoiserTimesteps
from torch import Tensor
from torch.autograd.graph import save_on_cpu

from ....model.protocol import Condition, length, stack
from ....model.schedules import denoise
from ..patching import emptied, swapped
from . import hypertile, overrides
from .call import Call
from .model import WebUIModel, batches_both_prompts, coarse_precisions, loaded_loras

PLAIN_DENOISERS = ("CompVisDenoiser", "CompVisVDenoiser", "CompVisTimestepsDenoiser", "CompVisTimestepsVDenoiser")


def _as_host_cond(conditions: Sequence[Condition], image_cond: Tensor) -> dict[str, Any]:
    batch = stack(conditions)
    text = batch if "vector" in batch else {"c_crossattn": [batch["crossattn"]]}
    return {**text, "c_concat": [image_cond]}


class AutomaticModel(WebUIModel):
    survives_refiner = True

    def _read_sigmas(self, model: Any) -> Tensor:
        alphas = model.alphas_cumprod.float()
        return ((1 - alphas) / alphas).sqrt()

    def _read_embeddings(self, model: Any) -> list[str]:
        return list(sd_hijack.model_hijack.embedding_db.word_embeddings)

    def _read_networks(self, model: Any) -> str:
        loras = [(net.name, net.mtime, net.te_multiplier, net.unet_multiplier, net.dyn_dim) for net in loaded_loras()]
        hypernetworks = [
            (net.filename, [m.multiplier for m, _ in net.layers.values()]) for net in shared.loaded_hypernetworks
        ]
        return " ".join(map(repr, loras + hypernetworks))

    def _read_variant(self, model: Any) -> str:
        merging = getattr(model, "applied_token_merged_ratio", 0) or 0
        forward = type(model.model.diffusion_model).forward.__qualname__
        return f"{model.parameterization} {merging} {forward}{coarse_precisions(devices.dtype_unet)}"

    @classmethod
    @contextmanager
    def standing_by(cls, p: Any) -> Iterator[None]:
        sd_models.reload_model_weights()
        sd_hijack.model_hijack.apply_circular(p.tiling)
        sd_models.apply_alpha_schedule_override(shared.sd_model)
        with torch.no_grad():
            yield

    @staticmethod
    def bring_back(checkpoint: Any) -> None:
        with sd_models.SkipWritingToConfig():
            sd_models.reload_model_weights(info=checkpoint)

    def _encoding(self) -> AbstractContextManager[None]:
        return swapped(sd_hijack.model_hijack, "extra_generation_params", {})

    @contextmanager
    def _keeping_unet_loaded(self) -> Iterator[None]:
        """`--medvram` moves out only what it has noted as being on the GPU."""
        if lowvram.module_in_gpu is not shared.sd_model.model:
            yield
            return
        with swapped(lowvram, "module_in_gpu", None):
            try:
                yield
            finally:
                lowvram.send_everything_to_cpu()

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        cond = _as_host_cond(conditions, self._empty_canvas.expand(len(latents), -1, -1, -1))
        timesteps = latents.new_full([len(latents)], int((self.sigmas - sigma).abs().argmin()))
        model = self.load()
        # The class's, since Mixture of Diffusers puts its own on the checkpoint.
        apply_model, predicts_v = type(model).apply_model, model.parameterization == "v"
        # `--lowvram` has moved a block's weights out by the time that a gradient goes back through it.
        is_moved_out = torch.is_grad_enabled() and getattr(shared.cmd_opts, "lowvram", False)
        with overrides.suspended(model.model.diffusion_model), save_on_cpu() if is_moved_out else nullcontext():
            return denoise(lambda x: apply_model(model, x, timesteps, cond), latents, sigma, predicts_v)

    @contextmanager
    def _scaled_networks(self, share: float) -> Iterator[None]:
        # Each layer compares its weights with these whenever it runs.
        hypernetworks = [part for net in shared.loaded_hypernetworks for pair in net.layers.values() for part in pair]
        with ExitStack() as stack:
            if not share:
                stack.enter_context(emptied(loaded_loras()))
                stack.enter_context(emptied(shared.loaded_hypernetworks))
            for net in loaded_loras():
                stack.enter_context(swapped(net, "unet_multiplier", share * net.unet_multiplier))
            for part in hypernetworks:
                stack.enter_context(swapped(part, "multiplier", share * part.multiplier))
            yield

    def down_blocks(self) -> torch.nn.Module:
        return self.load().model.diffusion_model.input_blocks

    def count_tokens(self, text: str) -> int:
        return int(sd_hijack.model_hijack.get_prompt_lengths(text)[0])


class AutomaticCall(Call):
    bookmark = staticmethod(hypertile.bookmark)

    def receive(self, denoised: Any) -> bool:
        if denoised.inner_model is not self.denoiser.inner_model:
            return False
        self.output = denoised.x
        return True

    def predict(self, image: int, conditions: Sequence[Condition]) -> Tensor:
        if not overrides.are_on(shared.sd_model.model.diffusion_model):
            return self._predict(image, conditions)
        # A neighbour's hooks may keep tensors of as many rows as the host runs at once, as reference_only's do.
        is_alike = length(self.condition(0)) == length(self.condition(self.negative_rows[0]))
        is_padded = self.denoiser.padded_cond_uncond or self.denoiser.padded_cond_uncond_v0
        rows = len(self.params.x) if batches_both_prompts() and (is_alike or is_padded) else len(self.rows)
        return torch.stack([self._predict(image, [condition] * rows)[0] for condition in conditions])

    def _predict(self, image: int, conditions: Sequence[Condition]) -> Tensor:
        rows = [self.rows[image][0]] * len(conditions)
        cond = _as_host_cond(conditions, self.params.image_cond[rows])
        with hypertile.suspended():
            return self.denoiser.inner_model(self.params.x[rows], self.params.sigma[rows], cond=cond)

    def latent(self, image: int) -> Tensor:
        x = self.params.x[self.rows[image][0]]
        return x * math.hypot(self.level, 1) if self.output_is_noise else x

    @cached_property
    def is_plain(self) -> bool:
        name = type(self.denoiser.inner_model).__name__
        # LCM's reads any U-Net's answer as noise, and rescales it only at the last steps.
        is_plain_lcm = name == "LCMCompVisDenoiser" and shared.sd_model.parameterization == "eps"
        is_patched = hypertile.is_on() or overrides.are_on(shared.sd_model.model.diffusion_model)
        # PAG and its like make rows of their own from the call's conditions, and mix them in here.
        is_patched |= "combine_denoised" in vars(self.denoiser)
        return (name in PLAIN_DENOISERS or is_plain_lcm) and not is_patched

    @property
    def scale(self) -> float:
        return float(self.denoiser.sampler.sampler_extra_args["cond_scale"] * self.denoiser.cond_scale_miltiplier)

    @property
    def output_is_noise(self) -> bool:
        return isinstance(self.denoiser, CFGDenoiserTimesteps)

    @property
    def level(self) -> float:
        # The samplers that predict noise count in timesteps.
        return float(self.sigmas[round(super().level)]) if self.output_is_noise else super().level
