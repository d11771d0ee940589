"""What differs between the WebUI and its forks: an adapter is one `WebUIModel` and one `Call`."""

import sys
from typing import NamedTuple

from modules import scripts, shared

from ....errors import Refused
from .call import Call
from .model import WebUIModel

SUPPORTED = "PRSS runs on the AUTOMATIC1111 WebUI 1.10, Forge 2.0.1, Forge Neo and reForge 1.0.0v2."


class Adapter(NamedTuple):
    model: type[WebUIModel]
    call: type[Call]


def adapter() -> Adapter:
    """An adapter is imported only on its own host, so that any other gets as far as this refusal."""
    if getattr(shared.opts, "onnx_enable", False):  # the AMD fork then draws and saves with none of the usual steps
        raise Refused(f"{SUPPORTED} It cannot judge jobs in ONNX mode.")
    if "modules_forge" in sys.modules:
        version = getattr(sys.modules.get("modules_forge.forge_version"), "version", "unknown")
        if version.startswith("2.0.1"):
            from .backend import BackendCall
            from .forge import ForgeModel

            return Adapter(ForgeModel, BackendCall)
        if version == "neo":
            from .backend import BackendCall
            from .neo import NeoModel

            return Adapter(NeoModel, BackendCall)
        if version.startswith("1.0.0v2"):
            from .reforge import ReForgeCall, ReForgeModel

            return Adapter(ReForgeModel, ReForgeCall)
        raise Refused(f"{SUPPORTED} It cannot judge jobs on Forge {version}.")
    # SD.Next has no such denoiser, and the hook came with 1.10.
    if "modules.sd_samplers_cfg_denoiser" in sys.modules and hasattr(scripts.Script, "process_before_every_sampling"):
        from .automatic import AutomaticCall, AutomaticModel

        return Adapter(AutomaticModel, AutomaticCall)
    raise Refused(f"{SUPPORTED} It cannot judge jobs on this host.")
