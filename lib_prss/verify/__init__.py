"""Checks of a finished picture."""
