"""Levers: ways to draw an image without its memorized picture."""
