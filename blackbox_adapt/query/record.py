"""What is known about the models that a provider has served. If it is lost, it is worked out again."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from ..core.paths import write_atomically
from .reference import Reference
from .store import explained, remove


class Record(BaseModel):
    """Replies are stamped with a serial number, which rises with every run and every check of the model."""

    #: The last serial given out, and the first whose replies may be the present model's.
    serial: int = 0
    since: int = 0
    #: The first and last serials of the spells in which the model changed.
    void: list[tuple[int, int]] = []
    version: str | None = None
    #: The present model, the first serial known to be its own, and the first that no check has followed.
    reference: Reference | None = None
    vouched: int | None = None
    unconfirmed: int | None = None
    #: The time of the last full check.
    checked_at: float = 0.0
    #: The first serial of a fresh run that has not finished, and when it began.
    fresh: tuple[int, float] | None = None

    def next_serial(self) -> int:
        # Following the clock keeps serials rising even after the record is lost.
        self.serial = max(self.serial + 1, time.time_ns() // 1000)
        return self.serial

    def allows(self, serial: int) -> bool:
        return serial >= self.since and not any(first <= serial <= last for first, last in self.void)


class RecordFile:
    """`current` is the record as this process last saw it. Without a folder it stays in memory."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._folder, self._name = folder, name
        self.current = Record()

    @contextmanager
    def editing(self) -> Iterator[Record]:
        """Read, change and write the record, as one step among processes."""
        if self._folder is None:
            yield self.current
            return
        path = self._folder / "models" / f"{self._name}.json"
        with explained(self._folder), FileLock(self._folder / "models.lock"):
            try:
                record = Record.model_validate_json(path.read_bytes())
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
                record = self.current.model_copy(deep=True)
                remove(path if path.parent.is_dir() else path.parent)
            yield record
            write_atomically(path, record.model_dump_json().encode())
            self.current = record
