"""The Script, and the callbacks that lead from the host to the running job."""

from functools import partial
from typing import Any

from modules import script_callbacks, scripts

from . import arguments, interception, panel, services, settings


class PrssScript(scripts.Script):
    def title(self) -> str:
        return "PRSS"

    def show(self, is_img2img: bool) -> Any:
        return scripts.AlwaysVisible

    def ui(self, is_img2img: bool) -> list[Any]:
        controls = panel.build("img2img" if is_img2img else "txt2img")
        self.infotext_fields = panel.paste_fields(controls)
        return list(controls.values())

    def before_process(self, p: Any, *args: Any) -> None:
        if arguments.is_plainly_off(args):
            interception.stand_down()
        else:
            interception.intercept(p, partial(arguments.read_options, args), services.make_guard)

    def postprocess_batch_list(self, p: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
        if (job := interception.current_job()) and job.p is p:
            job.drop_withheld(batch.images)


def _on_denoiser(params: Any) -> None:
    if (job := interception.current_job()) and job.sampling:
        job.sampling.on_denoiser(params)


def _on_denoised(params: Any) -> None:
    if (job := interception.current_job()) and job.sampling:
        job.sampling.on_denoised(params)


def register() -> None:
    script_callbacks.on_ui_settings(settings.add_settings)
    script_callbacks.on_cfg_denoiser(_on_denoiser)
    script_callbacks.on_cfg_denoised(_on_denoised)
    script_callbacks.on_script_unloaded(interception.stand_down)
