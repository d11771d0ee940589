"""Keeps API keys out of the WebUI's settings, which it shows to anyone, and ties each to one address."""

import hashlib
import os
from pathlib import Path

from ..files import write_atomically

OPENAI_ADDRESS = "https://api.openai.com/v1"


def save_key(folder: Path, address: str, key: str) -> None:
    """Stores the key for this address. An empty key deletes it."""
    path = _key_file(folder, address)
    if not key.strip():
        path.unlink(missing_ok=True)
        return
    write_atomically(path, key.strip().encode())


def key_for(folder: Path, address: str) -> str:
    """The key saved for this address, else the environment's if it is meant for this address, else ""."""
    path = _key_file(folder, address)
    if path.is_file():
        return path.read_text(encoding="utf-8", errors="replace").strip()
    if _normal(address) == (_normal(os.environ.get("OPENAI_BASE_URL", "")) or OPENAI_ADDRESS):
        return os.environ.get("OPENAI_API_KEY", "").strip()
    return ""


def _normal(address: str) -> str:
    return address.strip().rstrip("/")


def _key_file(folder: Path, address: str) -> Path:
    # The WebUI's /file= route serves every file whose name does not start with a dot.
    return folder / f".prss-key-{hashlib.sha256(_normal(address).encode()).hexdigest()[:32]}"
