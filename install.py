"""Adds the openai package for the chat rewriter, if it is missing. Everything else works without it."""

import tempfile
from importlib.metadata import distributions, version
from pathlib import Path

import launch

if not launch.is_installed("openai"):
    with tempfile.TemporaryDirectory() as folder:
        # With every installed package pinned, pip can only add.
        pins = Path(folder, "pins.txt")
        names = {package.name for package in distributions() if package.name}
        pins.write_text("\n".join(f"{name}=={version(name)}" for name in names), encoding="utf-8")
        try:
            launch.run_pip(f'install "openai>=1.40,<3" --constraint "{pins}"', "openai, for PRSS's chat rewriter")
        except RuntimeError as error:
            print(f"PRSS could not install openai. It works without it, except for the chat rewriter.\n{error}")
