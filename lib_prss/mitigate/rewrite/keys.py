"""Keeps API keys out of the WebUI's settings, which it shows to anyone, and ties each to one address."""

import hashlib
import os
import secrets
from pathlib import Path

from ...files import write_atomically

OPENAI_ADDRESS = "https://api.openai.com/v1"


def save_key(folder: Path, address: str, key: str) -> None:
    path = _key_file(folder, address) or folder / f"{_prefix(address)}-{secrets.token_hex(16)}"
    write_atomically(path, key.strip().encode())


def delete_key(folder: Path, address: str) -> bool:
    """Whether there was one."""
    if stored := _key_file(folder, address):
        stored.unlink()
    return bool(stored)


def has_stored_key(folder: Path, address: str) -> bool:
    return _key_file(folder, address) is not None


def same_address(one: str, other: str) -> bool:
    return _normal(one) == _normal(other)


def key_for(folder: Path, address: str) -> str:
    """The key saved for this address, else the environment's if it is meant for this address, else ""."""
    if stored := _key_file(folder, address):
        return stored.read_text(encoding="utf-8", errors="replace").strip()
    if _normal(address) == (_normal(os.environ.get("OPENAI_BASE_URL", "")) or OPENAI_ADDRESS):
        return os.environ.get("OPENAI_API_KEY", "").strip()
    return ""


def _normal(address: str) -> str:
    return address.strip().rstrip("/")


def _prefix(address: str) -> str:
    return f".prss-key-{hashlib.sha256(_normal(address).encode()).hexdigest()[:32]}"


def _key_file(folder: Path, address: str) -> Path | None:
    # With PRSS switched off, Forge serves this file to whoever knows its name. So the name ends in a secret.
    return next(folder.glob(f"{_prefix(address)}-*"), None)
