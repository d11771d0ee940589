"""Lists the files of a folder, and says which parts of it could not be listed."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .entries import Omission

MayRead = Callable[[Path], bool]


def anything(_: Path) -> bool:
    return True


def name_in(top: Path, path: Path) -> str:
    return path.relative_to(top).as_posix().encode(errors="replace").decode()


def listings(top: Path, may_read: MayRead = anything) -> Iterator[list[Path] | Omission]:
    """Each folder's files, at any depth, less hidden names. `os.walk` passes over some folders in silence."""
    waiting, seen = [top], set()
    while waiting:
        if (real := (folder := waiting.pop()).resolve()) in seen:
            continue
        seen.add(real)
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and may_read(path))
        except OSError as error:
            yield Omission(f"The folder {name_in(top, folder)} cannot be read: {error.strerror}.")
            continue
        # Reading a pipe would never end. A broken link is kept, to be reported.
        yield [path for path in paths if path.is_file() or not path.exists()]
        waiting += [path for path in reversed(paths) if path.is_dir()]
