"""Changes to the host that are undone: after one `with` block, or when the extension is unloaded."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def emptied(items: list[Any]) -> Iterator[None]:
    kept = items.copy()
    items.clear()
    try:
        yield
    finally:
        items[:] = kept
