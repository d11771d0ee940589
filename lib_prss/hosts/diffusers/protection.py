"""`protect`: a second way into a pipeline, by which every image is checked."""

import inspect
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from ...engine.guard import Guard
from ...errors import Refused
from ...options import Options
from .guarded_call import GuardedCall
from .services import guard_for
from .support import check_pipeline
from .views import view


def protect(
    pipeline: Any,
    *,
    cache: Path | str | None = None,
    chat_model: str = "",
    local_model: str | None = None,
    **options: Any,
) -> Any:
    chosen = Options.parse({"enabled": True, **options})
    if not chosen.enabled:
        raise Refused("A protected pipeline is always enabled. To draw without PRSS, call the original one.")
    return guarded(pipeline, guard_for(chosen, cache, chat_model, local_model))


def guarded(pipeline: Any, guard: Guard) -> Any:
    """`protect`, for a caller who has a guard. The new guard of a protected pipeline takes the old one's place."""
    check_pipeline(pipeline)
    plain: Any = getattr(pipeline, "unprotected_class", type(pipeline))
    signature = inspect.signature(plain.__call__)

    @wraps(plain.__call__)
    @torch.no_grad()
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        _, *named, (_, others) = bound.arguments.items()
        return GuardedCall(guard, view(self, plain), self, dict(named) | others).run()

    return view(pipeline, plain, __call__=call, unprotected_class=plain)
