"""Brings PRSS's reason for stopping a job to the page. reForge's main thread prints an error and drops it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ....errors import PrssError
from ..patching import swapped, until_unloaded


def _run_and_raise(run: Callable[..., Any], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def caught() -> Any:
        try:
            return job(*args, **kwargs)
        except PrssError as error:
            return error

    if isinstance(result := run(caught), PrssError):
        raise result
    return result


def start_relaying() -> None:
    """This cannot wait for a job that uses PRSS: by then, the page's thread is already waiting for the result."""
    thread = sys.modules.get("modules_forge.main_thread")
    # Forge keeps the error and shows it.
    if thread and not hasattr(thread, "last_exception"):
        relay = partial(_run_and_raise, thread.run_and_wait_result)
        until_unloaded.enter_context(swapped(thread, "run_and_wait_result", relay))
