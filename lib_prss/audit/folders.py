"""Lists the files of a folder, and says which parts of it could not be listed."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ..walking import walk
from .entries import Omission

MayRead = Callable[[Path], bool]


def anything(_: Path) -> bool:
    return True


def name_in(top: Path, path: Path) -> str:
    return path.relative_to(top).as_posix().encode(errors="replace").decode()


def listings(top: Path, may_read: MayRead = anything) -> Iterator[list[Path] | Omission]:
    """Each folder's files, at any depth."""
    for prefix, files in walk(top, lambda entry: may_read(Path(entry))):
        if isinstance(files, OSError):
            yield Omission(f"The folder {name_in(top, top / prefix)} cannot be read: {files.strerror}.")
        else:
            yield list(map(Path, files))
