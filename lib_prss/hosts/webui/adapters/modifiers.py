"""Functions that scripts have the forks run before each prediction. `reference_only` draws its reference in one."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from modules import shared

Modifier = Callable[..., Any]


def _modifiers() -> list[Modifier]:
    return shared.sd_model.forge_objects.unet.model_options.get("conditioning_modifiers", [])


def own_generators() -> list[torch.Generator]:
    """A modifier keeps its random numbers in its closure."""
    closures = (inspect.getclosurevars(modifier) for modifier in _modifiers() if inspect.isfunction(modifier))
    return [held for closure in closures for held in closure.nonlocals.values() if isinstance(held, torch.Generator)]


@contextmanager
def watched() -> Iterator[list[Modifier]]:
    """Gives a list that holds a modifier while it runs."""
    modifiers, running = _modifiers(), list[Modifier]()

    def watching(modifier: Modifier) -> Modifier:
        def run(*args: Any) -> Any:
            running.append(modifier)
            try:
                return modifier(*args)
            finally:
                running.pop()

        return run

    originals, modifiers[:] = modifiers.copy(), map(watching, modifiers)
    try:
        yield running
    finally:
        modifiers[:] = originals
