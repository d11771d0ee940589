"""Where reForge keeps what the forks' adapter needs."""

from contextlib import AbstractContextManager
from typing import Any

from ldm_patched.modules import model_management, samplers
from modules import sd_hijack, sd_models, shared
from modules_forge import forge_sampler
from torch import Tensor

from ..patching import swapped
from .forks import ForkCall, ForkModel, scale_patches
from .model import coarse_precisions


class ReForgeModel(ForkModel):
    _prepare_sampling = staticmethod(forge_sampler.sampling_prepare)
    _scale_loras = staticmethod(scale_patches)
    memory = model_management

    @staticmethod
    def _load_chosen_checkpoint(p: Any) -> None:
        sd_models.reload_model_weights()

    @staticmethod
    def _schedule_of(model: Any) -> Any:
        return model.forge_objects.unet.model.model_sampling

    @staticmethod
    def _has_zero_snr(model: Any) -> bool:
        return bool(getattr(model, "ztsnr", False))

    @classmethod
    def _restore_schedule(cls, model: Any, sigmas: Tensor) -> None:
        super()._restore_schedule(model, sigmas)
        model.alphas_cumprod = model.alphas_cumprod_original

    def _read_sigmas(self, model: Any) -> Tensor:
        return self._unet.get_model_object("model_sampling").sigmas

    def _read_embeddings(self, model: Any) -> list[str]:
        return list(sd_hijack.model_hijack.embedding_db.word_embeddings)

    def _read_variant(self, model: Any) -> str:
        """The schedule and what the U-Net predicts are its two base classes."""
        bases, network = type(self._unet.get_model_object("model_sampling")).__bases__, self._unet.model
        precisions = coarse_precisions(network.get_dtype(), network.manual_cast_dtype)
        return " ".join(base.__name__ for base in bases) + precisions

    def _encoding(self) -> AbstractContextManager[None]:
        return swapped(sd_hijack.model_hijack, "extra_generation_params", {})

    def count_tokens(self, text: str) -> int:
        return int(sd_hijack.model_hijack.get_prompt_lengths(text, shared.sd_model.cond_stage_model)[0])


class ReForgeCall(ForkCall):
    sampling, predictor = samplers, "calc_cond_batch"
