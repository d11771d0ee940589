"""Where Forge keeps what the forks' adapter needs."""

from contextlib import AbstractContextManager
from typing import Any

from backend.sampling import sampling_function
from backend.text_processing import classic_engine
from modules import processing, shared
from torch import Tensor

from ..patching import swapped
from .forks import ForkCall, ForkModel, scaled_patches


class ForgeModel(ForkModel):
    checkpoint_loader = "forge_model_reload"
    _load_chosen_checkpoint = staticmethod(processing.manage_model_and_prompt_cache)
    _prepare_sampling = staticmethod(sampling_function.sampling_prepare)

    @staticmethod
    def _scale_loras(unet: Any, share: float) -> None:
        # The keys tell the host whether its weights are up to date.
        unet.lora_patches = {
            (file, share * weight, *rest): scaled_patches(patches, share)
            for (file, weight, *rest), patches in unet.lora_patches.items()
            if share
        }

    @staticmethod
    def _schedule_of(model: Any) -> Any:
        return model.forge_objects.unet.model.predictor

    def _read_sigmas(self, model: Any) -> Tensor:
        return self._schedule_of(model).sigmas

    def _read_embeddings(self, model: Any) -> list[str]:
        encoders = [
            part for part in vars(model).values() if isinstance(part, classic_engine.ClassicTextProcessingEngine)
        ]
        return [name for encoder in encoders for name in encoder.embeddings.word_embeddings]

    def _read_variant(self, model: Any) -> str:
        return str(self._unet.model.predictor.prediction_type)

    def _encoding(self) -> AbstractContextManager[None]:
        shared.sd_model.set_clip_skip(int(shared.opts.CLIP_stop_at_last_layers))
        return swapped(classic_engine, "last_extra_generation_params", {})

    def count_tokens(self, text: str) -> int:
        return int(shared.sd_model.get_prompt_lengths_on_ui(text)[0])


class ForgeCall(ForkCall):
    sampling, predictor = sampling_function, "calc_cond_uncond_batch"
