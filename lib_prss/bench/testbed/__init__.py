"""A small text-to-image model that really memorizes. Everything is measured on it."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
LORAS = WEIGHTS / "loras"
