"""The Script, and the callbacks that lead from the host to the running job."""

from collections.abc import Callable
from functools import partial
from typing import Any

from modules import script_callbacks, scripts, shared

from . import arguments, patching, privacy, references, services, settings
from .jobs import delivery, interception, unscripted, upscales
from .page import check, forms, gallery, panel, pasting, refusals, survey_runs, survey_tab, xyz


class PrssScript(scripts.Script):
    def __init__(self) -> None:
        super().__init__()
        # The tab's components by id, as the host makes them.
        self.page: dict[str, Any] = {}

    def title(self) -> str:
        return "PRSS"

    def show(self, is_img2img: bool) -> Any:
        return scripts.AlwaysVisible

    def ui(self, is_img2img: bool) -> list[Any]:
        tab = "img2img" if is_img2img else "txt2img"
        controls = panel.build(tab)
        self.infotext_fields = pasting.build(tab, controls)
        return list(controls.values())

    def after_component(self, component: Any, **kwargs: Any) -> None:
        tab, name = self.tabname, component.elem_id
        self.page[name] = component
        if name == f"download_files_{tab}":  # between the gallery's buttons and the infotext
            gallery.build(tab)
        elif name == f"generation_info_{tab}":  # the last of the components that these need
            gallery.connect(tab, self.page)
            check.connect(tab, self.page, self.controls)
            if tab == "txt2img":
                pasting.connect_send_buttons(self.page, self.controls)

    def setup(self, p: Any, *args: Any) -> None:
        if not arguments.is_plainly_off(args):
            upscales.follow(p)
            if references.chosen_folder():
                delivery.follow_scripts()

    def before_process(self, p: Any, *args: Any) -> None:
        axes = xyz.chosen(p)
        unscripted.announce(p)
        if arguments.is_plainly_off(args) and not axes:
            interception.stand_down()
        else:
            interception.intercept(p, partial(arguments.read_options, args, axes), services.make_guard)

    def postprocess_batch_list(self, p: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
        if (job := interception.current_job()) and job.p is p:
            job.drop_withheld(batch.images)


def _add_routes(_: Any, app: Any) -> None:
    if shared.cmd_opts.api or shared.cmd_opts.nowebui:
        from .api import routes

        routes.add_routes(app)


def register() -> None:
    if arguments.is_forced():
        arguments.read_options([])  # a bad option must stop the start, and not each job
        unscripted.start_guarding()
    callbacks: dict[str, list[Callable[..., Any]]] = {
        "ui_settings": [settings.add_settings, forms.add_forms],
        "ui_tabs": [survey_tab.build],
        "before_ui": [xyz.add_axes, refusals.start_relaying],
        "app_started": [privacy.start_guarding, _add_routes],
        "cfg_denoiser": [interception.on_denoiser],
        "cfg_denoised": [interception.on_denoised],
        "before_image_saved": [upscales.label_saved],
        "script_unloaded": [interception.stand_down, survey_runs.stop_all, patching.until_unloaded.close],
    }
    for event, functions in callbacks.items():
        for function in functions:
            # The host's `on_...` functions search the stack for this file's name, at 20 ms a time.
            listeners = script_callbacks.callback_map[f"callbacks_{event}"]
            script_callbacks.add_callback(listeners, function, category=event, filename=__file__)
