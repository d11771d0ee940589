"""Runs a pipeline's own code with some of its parts replaced, while the pipeline itself stays as it is."""

from collections.abc import Callable
from typing import Any


def view(pipeline: Any, base: type, **members: Any) -> Any:
    """An instance of `base` with these class members. It shares all its state with the pipeline."""
    made: Any = object.__new__(type(base.__name__, (base,), members))
    object.__setattr__(made, "__dict__", vars(pipeline))
    return made


def with_parts(pipeline: Any, **parts: Any) -> Any:
    # Only a property takes precedence over the shared state.
    def fixed(part: Any) -> property:
        return property(lambda _: part)

    return view(pipeline, type(pipeline), **{name: fixed(part) for name, part in parts.items()})


class Intercepted:
    """Has a module's attributes, and sends its calls elsewhere."""

    def __init__(self, module: Any, call: Callable[..., Any]) -> None:
        self._module, self._call = module, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)
