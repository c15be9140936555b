"""Replies on disk, as bytes. It imports without torch or numpy, for `bbadapt cache`."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import diskcache
from filelock import FileLock

from ..core.bytes_only import BytesOnly
from ..core.paths import cache_dir
from ..errors import BbadaptError

#: Covers keys and values. Each version has its own folder, so releases never misread each other.
FORMAT_VERSION = 1
#: Sending stops while there is still space for the replies in flight.
MIN_FREE_BYTES = 32 * 2**20


class StoreError(BbadaptError):
    """The cache cannot be read or written."""


def replies_dir() -> Path:
    """The folder of the stores of every format version."""
    return cache_dir() / "replies"


def store_dir() -> Path:
    return replies_dir() / f"v{FORMAT_VERSION}"


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk or the database into an error that names the fix."""
    try:
        yield
    except (OSError, sqlite3.Error, diskcache.Timeout) as error:
        damaged = type(error) is sqlite3.DatabaseError
        fix = "If the disk is full, free some space"
        if damaged:
            fix = "Run `bbadapt cache repair`, which keeps every reply that can still be read"
        raise StoreError(
            f"Cannot use the cache in {folder} ({str(error) or 'it stays locked'}), so nothing more is sent. "
            f"{fix}, or set BBADAPT_CACHE_DIR to a writable folder on a local disk."
        ) from error


class DiskStore:
    """Shared by threads and processes. Nothing is ever evicted."""

    def __init__(self) -> None:
        self.folder = store_dir()
        # Threads queue here, because SQLite makes rival writers sleep.
        self._lock = threading.Lock()
        with explained(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(self.folder / "open.lock"):
                self._cache = diskcache.Cache(
                    str(self.folder),
                    disk=BytesOnly,
                    eviction_policy="none",
                    cull_limit=0,
                    sqlite_auto_vacuum=0,
                    sqlite_journal_mode="wal",
                    sqlite_synchronous=1,
                )

    def __len__(self) -> int:
        with explained(self.folder):
            return len(self._cache)

    def get(self, keys: Iterable[bytes]) -> list[bytes | None]:
        with explained(self.folder):
            return [self._cache.get(key) for key in keys]

    def put(self, values: Mapping[bytes, bytes]) -> None:
        with self._lock, explained(self.folder), self._cache.transact():
            for key, value in values.items():
                self._cache.set(key, value)

    def require_space(self) -> None:
        with explained(self.folder):
            free = shutil.disk_usage(self.folder).free
        if free < MIN_FREE_BYTES:
            raise StoreError(
                f"The disk of the cache, {self.folder}, is full ({free / 1e6:.0f} MB free), so nothing more "
                "is sent. Free some space and run the same command again."
            )

    def close(self) -> None:
        self._cache.close()


class TemporaryStore:
    """For a provider with no identity, whose replies no other run may see.

    SQLite holds a few megabytes in memory, and the rest in a file that nothing outlives.
    """

    folder = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE replies (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, keys: Iterable[bytes]) -> list[bytes | None]:
        query = "SELECT (SELECT value FROM replies WHERE key = ?)"
        with self._lock, explained(Path(tempfile.gettempdir())):
            return [self._database.execute(query, (key,)).fetchone()[0] for key in keys]

    def put(self, values: Mapping[bytes, bytes]) -> None:
        with self._lock, explained(Path(tempfile.gettempdir())), self._database:
            self._database.executemany("REPLACE INTO replies VALUES (?, ?)", values.items())

    def require_space(self) -> None:
        pass

    def close(self) -> None:
        with self._lock:
            self._database.close()
