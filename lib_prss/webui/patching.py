"""Changes to the host that last for one `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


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
