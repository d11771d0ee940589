"""What the tab may read. The page can name any path, so each is checked here."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from modules import shared

from ....audit.entries import Found
from ....audit.inputs import read_pasted, read_path
from ....errors import Refused

MOST_PROMPTS = 100_000
MOST_MEGABYTES = 50


def upload_folder() -> Path:
    """Where gradio keeps the files that it receives and serves."""
    return Path(os.environ.get("GRADIO_TEMP_DIR") or Path(tempfile.gettempdir(), "gradio"))


def _opened_folders() -> list[Path]:
    return [Path(name).resolve() for name in getattr(shared.cmd_opts, "prss_audit_folder", None) or []]


def why_no_folders() -> str | None:
    """A visitor must not read the server's files, unless its operator has opened a folder."""
    if _opened_folders():
        return None
    if shared.cmd_opts.hide_ui_dir_config:
        return "Folders cannot be read, because the WebUI was started with --hide-ui-dir-config."
    if shared.cmd_opts.webui_is_non_local:
        return (
            "Folders cannot be read, because others can reach this WebUI. "
            "Upload the files, or start it with --prss-audit-folder."
        )
    return None


def _is_opened(path: Path) -> bool:
    opened = _opened_folders()
    return not opened or any(path.resolve().is_relative_to(folder) for folder in opened)


def _may_read(path: Path) -> bool:
    """Hidden files are off limits, as on the host's /file= route, wherever a link leads."""
    return _is_opened(path) and not any(part.startswith(".") for part in (*path.parts, *path.resolve().parts))


def _uploaded(file: Any) -> Iterator[Found]:
    path = Path(file.name)
    # Gradio 3 hands over a copy of whichever file the page named.
    if not Path(getattr(file, "orig_name", path)).resolve().is_relative_to(upload_folder().resolve()):
        raise Refused("Only an uploaded file can be audited here.")
    if path.stat().st_size > MOST_MEGABYTES * 2**20:
        raise Refused(f"{path.name} is over {MOST_MEGABYTES} MB. Split it, or use the prss audit command.")
    return read_path(path)


def _on_server(name: str) -> Iterator[Found]:
    # Windows puts quotes around a copied path.
    if not (name := name.strip().strip('"')):
        return iter(())
    if reason := why_no_folders():
        raise Refused(reason)
    if not _is_opened(folder := Path(name).absolute()):
        raise Refused("This WebUI reads only the folders that it was started with, by --prss-audit-folder.")
    if not _may_read(folder):
        raise Refused("A folder cannot be read here if a name in its path starts with a dot.")
    if not folder.is_dir():
        raise Refused(f"There is no folder {name} on the machine that runs the WebUI.")
    return read_path(folder, _may_read)


def read_sources(text: str, files: Sequence[Any], folder: str) -> list[Found]:
    found = chain(read_pasted(text), *map(_uploaded, files), _on_server(folder))
    entries = list(islice(found, MOST_PROMPTS + 1))
    if not entries:
        raise Refused("There is nothing to audit. Paste some prompts, or add a file.")
    if len(entries) > MOST_PROMPTS:
        raise Refused(f"The tab audits up to {MOST_PROMPTS:,} prompts at a time. Use the prss audit command for more.")
    return entries
