"""Walks a folder. `os.walk` passes over some folders in silence, and goes round a loop of links."""

import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

Entry = os.DirEntry[str]


def walk(top: Path, is_wanted: Callable[[Entry], bool] = bool) -> Iterator[tuple[str, list[Entry] | OSError]]:
    """Each folder's POSIX prefix, and its files less hidden names, or why it cannot be listed."""
    waiting, seen = [("", str(top))], set()
    while waiting:
        prefix, path = waiting.pop()
        try:
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            entries = [entry for entry in os.scandir(path) if not entry.name.startswith(".") and is_wanted(entry)]
        except (OSError, ValueError) as error:  # no folder has a null character in its name
            yield prefix, error if isinstance(error, OSError) else OSError(errno.ENOENT, os.strerror(errno.ENOENT))
            continue
        files = []
        for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
            # A broken link is kept, to be reported. Reading a pipe would never end.
            if (entry.is_symlink() and not Path(entry).exists()) or entry.is_file():
                files.append(entry)
            elif entry.is_dir():
                # Links go last, so that a file keeps its own path.
                waiting.insert(0 if entry.is_symlink() else len(waiting), (f"{prefix}{entry.name}/", entry.path))
        yield prefix, files[::-1]
