"""The adapter for diffusers, and the command line."""
