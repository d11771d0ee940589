"""The descriptions of a folder's pictures, on disk. SQLite lets several processes share them."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...errors import PrssError

SECONDS_FOR_A_LOCK = 60
# A picture is known by the digest of its file, so a renamed one is not described again.
# Summaries are all read at once, so the bulky details lie apart.
SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, stamp TEXT, digest TEXT);
    CREATE TABLE IF NOT EXISTS summaries (digest TEXT PRIMARY KEY, content BLOB, checksum INTEGER);
    CREATE TABLE IF NOT EXISTS details (digest TEXT PRIMARY KEY, content BLOB, checksum INTEGER);
"""
# How SQLite's errors begin when rebuilding would not help. Python 3.10 does not give their codes.
OF_THE_DISK = ("database is locked", "database or disk is full", "disk I/O", "unable to open", "attempt to write")
# A file's name need not be valid Unicode.
NAMES = ("utf-8", "surrogatepass")


class Damaged(PrssError):
    """The index has been discarded."""


def _checked(content: bytes, checksum: int) -> bytes:
    if not isinstance(content, bytes) or zlib.crc32(content) != checksum:
        raise sqlite3.DatabaseError("wrong checksum")
    return content


def _link(database: sqlite3.Connection, name: str, stamp: str, digest: str) -> bool:
    query = "REPLACE INTO files SELECT ?, ?, digest FROM details WHERE digest = ?"
    return database.execute(query, (name.encode(*NAMES), stamp, digest)).rowcount > 0


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Each has its own connection, since jobs come on any thread."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, SECONDS_FOR_A_LOCK)) as database, database:
                database.executescript(SCHEMA)
                yield database
        except (OSError, sqlite3.DatabaseError, UnicodeError) as error:
            if isinstance(error, OSError) or str(error).startswith(OF_THE_DISK):
                cause = getattr(error, "strerror", error)
                raise PrssError(f"the index of reference pictures cannot be kept ({cause})") from error
            with suppress(OSError):
                self.path.unlink()
            raise Damaged("the index of reference pictures is damaged") from error

    def version(self) -> tuple[int, int, float]:
        """Changes whenever anyone writes to the index. A file's time alone is too coarse."""
        with self._transaction() as database:
            status = self.path.stat()
            return status.st_mtime_ns, status.st_size, database.execute("SELECT total(rowid) FROM files").fetchone()[0]

    def contents(self) -> tuple[dict[str, tuple[str, str]], dict[str, bytes]]:
        """Each file's stamp and digest, and each digest's summary."""
        files, summaries = {}, {}
        with self._transaction() as database:
            query = """SELECT name, stamp, digest, summaries.content, summaries.checksum
                FROM files JOIN summaries USING (digest) JOIN details USING (digest)"""
            for name, stamp, digest, *sealed in database.execute(query):
                files[name.decode(*NAMES)], summaries[digest] = (stamp, digest), _checked(*sealed)
        return files, summaries

    def details(self, digests: Iterable[str]) -> list[bytes]:
        """Without those that another process has dropped."""
        with self._transaction() as database:
            query = "SELECT content, checksum FROM details WHERE digest = ?"
            return [_checked(*sealed) for digest in digests for sealed in database.execute(query, [digest])]

    def link(self, name: str, stamp: str, digest: str) -> bool:
        """Records a file if its picture is already described, and says whether it was."""
        with self._transaction() as database:
            return _link(database, name, stamp, digest)

    def add(self, name: str, stamp: str, digest: str, summary: bytes, details: bytes) -> None:
        with self._transaction() as database:
            for table, content in (("summaries", summary), ("details", details)):
                database.execute(f"REPLACE INTO {table} VALUES (?, ?, ?)", (digest, content, zlib.crc32(content)))
            _link(database, name, stamp, digest)

    def drop(self, names: Iterable[str]) -> None:
        """Drops these files, and every picture that no file holds."""
        with self._transaction() as database:
            database.executemany("DELETE FROM files WHERE name = ?", ([name.encode(*NAMES)] for name in names))
            for table in ("summaries", "details"):
                database.execute(f"DELETE FROM {table} WHERE digest NOT IN (SELECT digest FROM files)")
