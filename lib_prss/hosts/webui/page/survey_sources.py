"""What the tab may read. The page can name any path, so each is checked here."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from modules import shared

from ....audit.entries import Found, Omission, Picture
from ....audit.folders import MayRead
from ....audit.inputs import read_pasted, read_path
from ....errors import Refused
from .. import references

MOST_ITEMS = 100_000
MOST_MEGABYTES = 50
T = TypeVar("T")
Pictures = Iterable[Picture | Omission]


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


def _is_among(path: Path, paths: set[Path]) -> bool:
    return not paths.isdisjoint([path.resolve(), *path.resolve().parents])


def _is_hidden(path: Path) -> bool:
    """Such files are off limits, as on the host's /file= route, wherever a link leads."""
    return any(part.startswith(".") for part in (*path.parts, *path.resolve().parts))


def _readable() -> MayRead:
    private = references.private_paths()
    return lambda path: _is_opened(path) and not _is_hidden(path) and not _is_among(path, private)


def _uploaded(file: Any) -> Path:
    path = Path(file.name)
    # Gradio 3 hands over a copy of whichever file the page named.
    if not Path(getattr(file, "orig_name", path)).resolve().is_relative_to(upload_folder().resolve()):
        raise Refused("Only an uploaded file can be read here.")
    if path.stat().st_size > MOST_MEGABYTES * 2**20:
        raise Refused(f"{path.name} is over {MOST_MEGABYTES} MB. Make it smaller, or use the prss command.")
    return path


def folder_on_server(name: str) -> Path | None:
    # Windows puts quotes around a copied path.
    if not (name := name.strip().strip('"')):
        return None
    if reason := why_no_folders():
        raise Refused(reason)
    if not _is_opened(folder := Path(name).expanduser().absolute()):
        raise Refused("This WebUI reads only the folders that it was started with, by --prss-audit-folder.")
    if _is_among(folder, references.private_paths()):
        raise Refused("The reference pictures cannot be read here, because this WebUI may have visitors.")
    if _is_hidden(folder):
        raise Refused("A folder cannot be read here if a name in its path starts with a dot.")
    if not folder.is_dir():
        raise Refused(f"There is no folder {name} on the machine that runs the WebUI.")
    return folder


def _within_limit(found: Iterable[T], what: str, advice: str) -> list[T]:
    items, count = [], 0
    for item in found:
        items.append(item)
        if (count := count + (not isinstance(item, Omission))) > MOST_ITEMS:
            raise Refused(f"The tab takes up to {MOST_ITEMS:,} {what} at a time. Use the prss command for more.")
    if not items:
        raise Refused(advice)
    return items


def prompts(text: str, files: Sequence[Any] | None, folder: str) -> list[Found]:
    uploaded = (read_path(_uploaded(file)) for file in files or ())
    on_server = read_path(top, _readable()) if (top := folder_on_server(folder)) else ()
    advice = "There is nothing to audit. Paste some prompts, or add a file."
    return _within_limit(chain(read_pasted(text), *uploaded, on_server), "prompts", advice)


def _gathered(files: Sequence[Any], folder: Path) -> Path:
    """Gradio keeps each upload apart, and a caption must lie beside its picture."""
    folder.mkdir()
    for path in map(_uploaded, files):
        if (folder / path.name).exists():
            raise Refused(f"Two uploads are named {path.name}. Rename one.")
        shutil.copyfile(path, folder / path.name)
    return folder


def pictures(
    files: Sequence[Any] | None, folder: str, scratch: Path, read: Callable[[Path, MayRead], Pictures]
) -> list[Picture | Omission]:
    def found() -> Iterator[Picture | Omission]:
        yield from read(_gathered(files, scratch / "The upload"), lambda _: True) if files else ()
        yield from read(top, _readable()) if (top := folder_on_server(folder)) else ()

    return _within_limit(found(), "pictures", "There is nothing to check. Name a folder, or add some pictures.")
