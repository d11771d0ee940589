"""Where Forge Neo keeps what the forks' adapter needs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from backend.args import dynamic_args
from modules import sd_models, sd_samplers_common, shared

from ..patching import swapped
from .backend import BackendModel
from .forks import scale_patches
from .model import refuse_family


def _drop_refiners_weights() -> None:
    """A job without PRSS leaves them in the checkpoint if it fails, or if the Refiner panel is hidden."""
    if getattr(sd_samplers_common, "ORIGINAL_CHECKPOINT", None):
        sd_samplers_common.ORIGINAL_CHECKPOINT, sd_models.model_data.forge_hash = None, ""
        sd_models.forge_model_reload()


class NeoModel(BackendModel):
    _scale_loras = staticmethod(scale_patches)

    def __init__(self, p: Any, size: tuple[int, int], steps: tuple[int, int | None]) -> None:
        model = shared.sd_model
        if not (model.is_sd1 or model.is_sdxl):
            raise refuse_family(f"{type(model).__name__}, which is a flow model")
        super().__init__(p, size, steps)

    @staticmethod
    def _load_chosen_checkpoint(p: Any) -> None:
        _drop_refiners_weights()
        BackendModel._load_chosen_checkpoint(p)

    @classmethod
    @contextmanager
    def running_job(cls) -> Iterator[None]:
        """'Reload "state_dict" Only' puts a refiner's weights in without notice, so the refiner is loaded in full."""
        _drop_refiners_weights()
        settings = shared.opts.data
        was_fast, settings["refiner_fast_sd"] = settings.get("refiner_fast_sd", False), False
        try:
            with super().running_job():
                yield
        finally:
            settings["refiner_fast_sd"] = was_fast

    def _read_variant(self, model: Any) -> str:
        return f"{super()._read_variant(model)} {model.is_sdxl and getattr(shared.opts, 'sdxl_zero_neg', None)}"

    def _encoding(self) -> AbstractContextManager[None]:
        return swapped(dynamic_args, "last_extra_generation_params", {})
