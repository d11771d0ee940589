"""Where Forge keeps what the forks' adapter needs."""

from contextlib import AbstractContextManager
from typing import Any

from backend.text_processing import classic_engine

from ..patching import swapped
from .backend import BackendModel
from .forks import scaled_patches


class ForgeModel(BackendModel):
    @staticmethod
    def _scale_loras(unet: Any, share: float) -> None:
        # The keys tell the host whether its weights are up to date.
        unet.lora_patches = {
            (file, share * weight, *rest): scaled_patches(patches, share)
            for (file, weight, *rest), patches in unet.lora_patches.items()
            if share
        }

    def _encoding(self) -> AbstractContextManager[None]:
        return swapped(classic_engine, "last_extra_generation_params", {})
