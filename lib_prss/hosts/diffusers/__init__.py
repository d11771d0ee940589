"""The adapter for diffusers."""
