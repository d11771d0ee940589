"""Compares pictures with a folder of reference pictures.

Short summaries pick a few references, DINOv2's patches say how each would lie over the picture, and the fine detail
of the two, so aligned, decides. The same subject in another shot has like patches, but other detail.
"""

from .descriptor import DEFAULT_MEGABYTES, DEFAULT_MODEL
from .folder import Match, References
from .similarity import THRESHOLD

__all__ = ["DEFAULT_MEGABYTES", "DEFAULT_MODEL", "THRESHOLD", "Match", "References"]
