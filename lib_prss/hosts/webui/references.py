"""The user's reference pictures: where they are, who may see them, and their index."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from modules import shared

from ...errors import Refused
from ...picture_files import picture_entries
from ...verify.references import References
from . import settings
from .arguments import is_forced

_reported: set[tuple[str, str]] = set()


def chosen_folder() -> Path | None:
    # Windows puts quotes around a copied path.
    name = shared.opts.prss_reference_folder.strip().strip('"')
    return Path(name).expanduser().absolute() if name else None


def are_private() -> bool:
    """Whether the page may have visitors, who must see neither the pictures nor their names."""
    flags = shared.cmd_opts
    has_logins = flags.gradio_auth or flags.gradio_auth_path or flags.api_auth
    return bool(flags.webui_is_non_local or flags.hide_ui_dir_config or has_logins or is_forced())


def private_paths() -> set[Path]:
    """The folder, and wherever its links lead."""
    if not (are_private() and (folder := chosen_folder())):
        return set()
    paths = {folder.resolve()}
    with suppress(Refused):
        paths.update(Path(entry).resolve() for _, entry in picture_entries(folder))
    return paths


@lru_cache(maxsize=2)
def _index(folder: Path, model: str) -> References:
    return References(folder, settings.data_folder() / "references", model)


def indexed(folder: Path, progress: Callable[[str], None]) -> References:
    """Up to date with the folder. The caller holds the queue."""
    index = _index(folder, shared.opts.prss_reference_model.strip())
    try:
        index.refresh(progress)
    except Refused as error:
        raise Refused(f"PRSS cannot compare with the reference pictures: {error}. See Settings.") from error
    for fault in set(index.faults.items()) - _reported:
        _reported.add(fault)
        print(f"PRSS leaves out the reference picture {fault[0]!a}: {fault[1]}")  # Neo shows no warnings
    return index
