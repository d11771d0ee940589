"""Where PRSS keeps its files outside a WebUI, and how it writes them."""

import os
import tempfile
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "prss"


def write_atomically(path: Path, content: bytes) -> None:
    """A reader never sees half of it. It is readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch, path.name)
        draft.touch(0o600)
        draft.write_bytes(content)
        draft.replace(path)
