"""Saving the replies in a damaged database. It imports without torch or numpy, for `bbadapt cache`."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from .store import DiskStore, explained, store_dir

_ROWS_AT_ONCE = 1000
#: A damaged stretch is stepped over row by row, up to this many.
_LONGEST_GAP = 10_000


def repair() -> tuple[int, Path] | None:
    """Copy what can be read into a new database. Return the count and the old one's folder, or None."""
    folder = store_dir()
    if not (folder / "cache.db").exists() or _is_sound(folder / "cache.db"):
        return None
    kept = folder / f"damaged-{time.time_ns()}"
    with explained(folder):
        kept.mkdir()
        for path in folder.glob("cache.db*"):
            path.rename(kept / path.name)
    with closing(DiskStore()) as store, closing(sqlite3.connect(kept / "cache.db")) as old:
        rows = _readable_rows(old)
        while some := dict(islice(rows, _ROWS_AT_ONCE)):
            store.put(some)
        return len(store), kept


def _is_sound(path: Path) -> bool:
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
    return False


def _readable_rows(database: sqlite3.Connection) -> Iterator[tuple[bytes, bytes]]:
    database.text_factory = bytes
    # Otherwise SQLite reads nothing from a file that was cut short.
    with suppress(sqlite3.DatabaseError):
        database.execute("PRAGMA writable_schema = ON")
    last = gap = 0
    while gap < _LONGEST_GAP:
        try:
            # One at a time, because reading ahead would lose the row before a damaged one.
            query = "SELECT rowid, key, value FROM Cache WHERE rowid > ? ORDER BY rowid LIMIT 1"
            if (row := database.execute(query, (last + gap,)).fetchone()) is None:
                return
        except sqlite3.DatabaseError:
            gap += 1
            continue
        last, gap = max(row[0], last + 1), 0
        if isinstance(row[1], bytes) and isinstance(row[2], bytes):
            yield row[1], row[2]
