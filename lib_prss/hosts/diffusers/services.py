"""The calibrations and the rewriter of a guard that runs outside a WebUI."""

import os
from pathlib import Path

from ...engine.calibrations import CalibrationStore
from ...engine.guard import Guard
from ...files import cache_folder
from ...mitigate.rewrite import Rewriter
from ...mitigate.rewrite.chat import ChatRewriter
from ...mitigate.rewrite.edits import EditsRewriter
from ...mitigate.rewrite.keys import OPENAI_ADDRESS, key_for
from ...mitigate.rewrite.local import DEFAULT_MODEL, LocalRewriter
from ...options import Options


def _rewriter(choice: str, cache: Path, chat_model: str, local_model: str | None) -> Rewriter:
    if choice == "chat":
        address = os.environ.get("OPENAI_BASE_URL") or OPENAI_ADDRESS
        return ChatRewriter(address, chat_model, key_for(cache, address))
    return LocalRewriter(local_model or DEFAULT_MODEL) if choice == "local" else EditsRewriter()


def guard_for(
    options: Options, cache: Path | str | None = None, chat_model: str = "", local_model: str | None = None
) -> Guard:
    folder = Path(cache) if cache else cache_folder()
    rewriter = _rewriter(options.rewriter, folder, chat_model, local_model)
    return Guard(options, CalibrationStore(folder / "calibrations"), rewriter)
