"""Judges a prompt by its first denoising step."""
