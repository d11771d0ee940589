"""Changes to the host that are undone: after one `with` block, or when the extension is unloaded."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

until_unloaded = ExitStack()


@contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    was_own, original = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if was_own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)


class _Wrapped:
    """Calls a function through the stand-in, while there is one. A neighbour may keep this past the block's end."""

    def __init__(self, function: Callable[..., Any], stand_ins: list[Callable[..., Any]]) -> None:
        self.function, self.stand_ins = function, stand_ins

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.stand_ins:
            return self.stand_ins[0](self.function, *args, **kwargs)
        return self.function(*args, **kwargs)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.function if isinstance(function, _Wrapped) else function


@contextmanager
def pinned(module: ModuleType, name: str, stand_in: Callable[..., Any]) -> Iterator[None]:
    """Calls go to `stand_in(function, ...)`, whatever function is put under this name meanwhile. The last one stays."""
    kind, stand_ins = type(module), [stand_in]

    def set_attribute(_: ModuleType, key: str, value: Any) -> None:
        kind.__setattr__(module, key, _Wrapped(_unwrapped(value), stand_ins) if key == name else value)

    module.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute})
    setattr(module, name, getattr(module, name))
    try:
        yield
    finally:
        stand_ins.clear()
        module.__class__ = kind
        setattr(module, name, _unwrapped(getattr(module, name)))


@contextmanager
def emptied(items: list[Any]) -> Iterator[None]:
    kept = items.copy()
    items.clear()
    try:
        yield
    finally:
        items[:] = kept
