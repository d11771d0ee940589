from typing import Any

from modules import script_callbacks, shared

from lib_prss.webui.page import audit_tab
from lib_prss.webui.script import PrssScript, register

__all__ = ["PrssScript"]


def add_routes(_: Any, app: Any) -> None:
    if shared.cmd_opts.api or shared.cmd_opts.nowebui:
        from lib_prss.webui.api import routes

        routes.add_routes(app)


register()
script_callbacks.on_ui_tabs(audit_tab.build)
script_callbacks.on_app_started(add_routes)
