"""Closes the ways by which a request reaches what only the WebUI's operator should."""

from typing import Any

from modules import shared, sysinfo

from . import references
from .patching import swapped, until_unloaded
from .settings import CATEGORY, data_folder


def start_guarding(page: Any, _app: Any) -> None:
    if page:  # gradio 4 serves every file in the data folder, hidden ones too
        page.blocked_paths.append(str(data_folder()))

        def hide_references() -> None:
            if references.are_private() and (folder := references.chosen_folder()):
                page.blocked_paths += [str(folder), str(folder.resolve())]

        shared.opts.onchange("prss_reference_folder", hide_references)
    if set_config := getattr(sysinfo, "set_config", None):  # Forge's options route ignores `restrict_api`

        def set_all_but_ours(values: dict[str, Any], *args: Any, **kwargs: Any) -> None:
            set_config({key: x for key, x in values.items() if not key.startswith(f"{CATEGORY}_")}, *args, **kwargs)

        until_unloaded.enter_context(swapped(sysinfo, "set_config", set_all_but_ours))
