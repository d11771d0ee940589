"""PRSS: keeps a diffusion model from reproducing its training images."""

from importlib import import_module
from typing import Any

from .options import Options
from .report import Report

__all__ = ["Options", "Report", "protect"]


def protect(pipe: Any, **options: Any) -> Any:
    """A diffusers pipeline that is called as `pipe` is, checks every image, and adds `reports` to its output.

    The options are the fields of `Options`, and `cache`, `chat_model` and `local_model`. `pipe` stays unprotected.
    """
    # By name, so that importing the package needs neither torch nor diffusers.
    return import_module(".hosts.diffusers.protection", __name__).protect(pipe, **options)
