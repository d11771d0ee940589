"""Adds the openai package for the chat rewriter, if it is missing. Everything else works without it."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path

import launch


def installed() -> Iterator[str]:
    for name in {package.metadata["Name"] for package in distributions() if "Name" in package.metadata}:
        # An uninstall that was cut short, as is common on Windows, leaves a folder `~ame.dist-info` behind.
        with suppress(PackageNotFoundError):
            yield f"{name}=={version(name)}"


if not launch.is_installed("openai"):
    with tempfile.TemporaryDirectory() as folder:
        # With every installed package pinned, pip can only add.
        pins = Path(folder, "pins.txt")
        pins.write_text("\n".join(installed()), encoding="utf-8")
        try:
            launch.run_pip(f'install "openai>=1.40,<3" --constraint "{pins}"', "openai, for PRSS's chat rewriter")
        except RuntimeError as error:
            print(f"PRSS could not install openai. It works without it, except for the chat rewriter.\n{error}")
