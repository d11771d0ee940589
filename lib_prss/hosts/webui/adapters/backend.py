"""What Forge and Neo have in common beyond the forks' design: the package `backend`."""

from collections.abc import Sequence
from typing import Any

from backend import memory_management
from backend.sampling import sampling_function
from modules import processing, shared
from torch import Tensor

from ....model.protocol import Condition
from .forks import ForkCall, ForkModel
from .model import coarse_precisions


class BackendModel(ForkModel):
    checkpoint_loader = "forge_model_reload"
    memory = memory_management
    _prepare_sampling = staticmethod(sampling_function.sampling_prepare)

    @staticmethod
    def _load_chosen_checkpoint(p: Any) -> None:
        processing.manage_model_and_prompt_cache(p)

    @staticmethod
    def _schedule_of(model: Any) -> Any:
        return model.forge_objects.unet.model.predictor

    def _read_sigmas(self, model: Any) -> Tensor:
        return self._schedule_of(model).sigmas

    def _read_embeddings(self, model: Any) -> list[str]:
        databases = (getattr(part, "embeddings", None) for part in vars(model).values())
        return [name for database in databases for name in getattr(database, "word_embeddings", ())]

    def _read_variant(self, model: Any) -> str:
        network = self._unet.model
        # A storage type that was chosen on the page is among the settings already.
        is_chosen = getattr(shared.opts, "forge_unet_storage_dtype", "Automatic") != "Automatic"
        precisions = coarse_precisions(None if is_chosen else network.storage_dtype, network.computation_dtype)
        return f"{network.predictor.prediction_type}{precisions}"

    def _encode(self, texts: Sequence[str]) -> list[Condition]:
        shared.sd_model.set_clip_skip(int(shared.opts.CLIP_stop_at_last_layers))
        return super()._encode(texts)

    def count_tokens(self, text: str) -> int:
        return int(shared.sd_model.get_prompt_lengths_on_ui(text)[0])


class BackendCall(ForkCall):
    sampling, predictor = sampling_function, "calc_cond_uncond_batch"
