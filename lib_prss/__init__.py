"""PRSS: keeps a diffusion model from reproducing its training images."""

from .options import Options
from .report import Report

__all__ = ["Options", "Report"]
