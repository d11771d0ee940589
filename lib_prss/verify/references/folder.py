"""A folder of reference pictures, and the index that follows it."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from PIL import Image

from ...errors import PrssError, Refused
from ...picture_files import as_shown, open_picture, picture_entries
from .description import ENOUGH, FORMAT, Details, describe
from .descriptor import DEFAULT_MODEL, in_full_precision, load_descriptor
from .dinov2 import Dinov2
from .index import Damaged, Index
from .shortlist import Summaries
from .similarity import THRESHOLD, most_similar


@dataclass(frozen=True)
class Match:
    reference: str  # a POSIX path within the folder
    similarity: float
    match: bool


@dataclass(frozen=True)
class _Catalogue:
    """What memory holds of an index."""

    files: dict[str, tuple[str, str]]  # each name's stamp and digest
    pictures: list[tuple[str, str]]  # each summary's digest, and the first name that holds it
    summaries: Summaries


@lru_cache(maxsize=2)
def _read_catalogue(path: Path, _version: object) -> _Catalogue:
    files, summaries = Index(path).contents()
    names = {digest: name for name, (_, digest) in sorted(files.items(), reverse=True)}
    rows = bytearray().join(summaries[digest] for digest in names)
    table = torch.frombuffer(rows, dtype=torch.int8).view(len(names), -1) if names else torch.empty(0, 0)
    return _Catalogue(files, list(names.items()), Summaries(table))


def stamp_of(entry: os.DirEntry[str]) -> str:
    """A copy can keep a file's size and modification time, but not the time of its last change."""
    try:
        status = entry.stat()
    except OSError:  # reading it will tell why
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


class References:
    """`faults` says why each unreadable picture is left out. No other message names a file or the folder."""

    def __init__(self, folder: Path, cache: Path, model: str = DEFAULT_MODEL, device: str = "cpu") -> None:
        self.folder, self.cache, self.model, self.device = folder, cache, model.strip(), device
        self.faults: dict[str, str] = {}
        self._unreadable: dict[tuple[str, str], str] = {}  # by name and stamp, so that each is tried once
        self._ready: tuple[Dinov2, Index, _Catalogue] | None = None

    def __len__(self) -> int:
        return len(self._ready[2].files) if self._ready else 0

    def refresh(self, progress: Callable[[str], None]) -> None:
        """Brings the index in line with the folder. If `progress` raises, the part done is kept."""
        self._refreshed(progress)

    def nearest(self, pictures: Sequence[Image.Image]) -> list[Match]:
        """Each picture's nearest reference, among those of the last refresh."""
        return [self._nearest(as_shown(picture)) for picture in pictures]

    def _refreshed(self, progress: Callable[[str], None]) -> tuple[Dinov2, Index, _Catalogue]:
        self._ready, self.faults = None, {}
        stamps = {name: stamp_of(entry) for name, entry in picture_entries(self.folder)}
        if not stamps:
            raise Refused("the folder of reference pictures holds no picture")
        network = load_descriptor(self.model, self.device, progress)
        key = hashlib.sha256(os.fsencode(f"{FORMAT} {network.fingerprint} {self.folder.resolve()}")).hexdigest()
        index = Index(self.cache / f"references-{key[:16]}.sqlite")
        try:
            catalogue = self._update(index, stamps, network, progress)
        except Damaged:
            catalogue = self._update(index, stamps, network, progress)
        if not catalogue.files:
            raise Refused("none of the reference pictures can be read")
        self._ready = network, index, catalogue
        return self._ready

    def _update(
        self, index: Index, stamps: dict[str, str], network: Dinov2, progress: Callable[[str], None]
    ) -> _Catalogue:
        known = _read_catalogue(index.path, index.version()).files
        stale = sorted(name for name, stamp in stamps.items() if name not in known or known[name][0] != stamp)
        self.faults = {
            name: self._unreadable[name, stamps[name]] for name in stale if (name, stamps[name]) in self._unreadable
        }
        waiting = [name for name in stale if name not in self.faults]
        for done, name in enumerate(waiting):
            progress(f"indexing reference pictures ({len(stamps) - len(waiting) + done:,} of {len(stamps):,})")
            try:
                self._add(index, name, stamps[name], network)
            except Refused as error:
                self.faults[name] = self._unreadable[name, stamps[name]] = str(error)
            except OSError as error:  # tried again, since a lock or a network's fault may pass
                self.faults[name] = f"it cannot be read: {error.strerror}"
        gone = [name for name in known if name not in stamps or name in self.faults]
        if gone or len(stale) > len(self.faults):
            index.drop(gone)
        return _read_catalogue(index.path, index.version())

    def _add(self, index: Index, name: str, stamp: str, network: Dinov2) -> None:
        digest = _digest(self.folder / name)
        if not index.link(name, stamp, digest):
            with in_full_precision():
                summary, details = describe(open_picture(self.folder / name, "it", ENOUGH), network)
            index.add(name, stamp, digest, summary.numpy().tobytes(), details.to_bytes())

    def _nearest(self, picture: Image.Image) -> Match:
        # The first try fails if the index was damaged, or changed by another process, since the last refresh.
        for _ in range(2):
            network, index, catalogue = self._ready or self._refreshed(lambda _: None)
            with in_full_precision(), suppress(Damaged):
                summary, details = describe(picture, network)
                digests, names = zip(
                    *(catalogue.pictures[row] for row in catalogue.summaries.shortlist(summary)), strict=True
                )
                if len(stored := index.details(digests)) == len(digests):
                    position, similarity = most_similar(details, [Details.from_bytes(each) for each in stored])
                    return Match(names[position], similarity, similarity >= THRESHOLD)
            self._ready = None
        raise PrssError("the index of reference pictures keeps changing")
