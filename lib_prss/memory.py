"""Recent results that are worth keeping between jobs. Forgetting one costs time and changes nothing else."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Memory:
    def __init__(self, size: int = 256) -> None:
        self.size = size
        self.entries: OrderedDict[object, Any] = OrderedDict()

    def get(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self.entries:
            self.entries[key] = compute()
        self.entries.move_to_end(key)
        if len(self.entries) > self.size:
            self.entries.popitem(last=False)
        result: T = self.entries[key]
        return result

    def forget(self, key: object) -> None:
        self.entries.pop(key, None)
