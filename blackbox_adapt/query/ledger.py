"""The record of spending: in memory, or in a file that outlives a kill and that processes share."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from ..core.paths import write_atomically
from ..errors import AdapterError, BbadaptError

FORMAT_VERSION = 1
_ACCOUNTS = ("learn", "score")
# The file is one disk sector, overwritten in place: that is atomic, and needs no free space.
_RECORD_BYTES = 512


@dataclass
class Totals:
    sent: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_ACCOUNTS, 0))
    turned_away: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_ACCOUNTS, 0))
    #: Dollars are recorded as they are spent, so that resuming at another price rewrites no history.
    dollars: Fraction = Fraction(0)
    #: Images that were sent while the price was unknown.
    unpriced: int = 0

    def spent(self, price: Fraction | int) -> Fraction:
        return self.dollars + self.unpriced * price


class Ledger:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._totals = Totals()
        self._seen: bytes | None = None
        self._lock = threading.Lock()
        with self.reading():
            pass  # A damaged record is refused at once.

    @contextmanager
    def reading(self) -> Iterator[Totals]:
        """The totals, up to date with other processes. No file is made before the first charge."""
        with self._lock:
            if self._path and self._path.exists() and self._path.read_bytes() != self._seen:
                with self._held(self._path):
                    pass
            yield self._totals

    @contextmanager
    def writing(self, *, durable: bool) -> Iterator[Totals]:
        """Change the totals as one step among processes. If `durable`, the change survives a power cut."""
        if self._path is None:
            with self._lock:
                yield self._totals
            return
        try:
            with self._lock, self._held(self._path):
                yield self._totals
                with self._path.open("r+b", buffering=0) as file:
                    file.write(record := self._encode())
                self._seen = record
            if durable:
                # Outside the lock, so that concurrent requests wait for the disk together.
                with self._path.open("r+b", buffering=0) as file:
                    os.fsync(file.fileno())
        except OSError as error:
            raise BbadaptError(
                f"Cannot record spending in {self._path} ({error.strerror}), so nothing more is sent. "
                "Free some disk space or make the folder writable, then run the same command again."
            ) from error

    @contextmanager
    def _held(self, path: Path) -> Iterator[None]:
        if self._seen is None:
            path.parent.mkdir(parents=True, exist_ok=True)
        # Taken for every request, where a FileLock would add a fifth to the query layer's overhead.
        with Path(f"{path}.lock").open("ab", buffering=0) as lock:
            lock_descriptor(lock.fileno(), poll_interval=0.001)
            try:
                if not path.exists():
                    write_atomically(path, self._encode())
                if (content := path.read_bytes()) != self._seen:
                    self._decode(content)
                yield
            finally:
                unlock_descriptor(lock.fileno())

    def _encode(self) -> bytes:
        totals = self._totals
        record = {
            "format_version": FORMAT_VERSION,
            **totals.sent,
            "turned_away": totals.turned_away,
            "dollars": str(totals.dollars),
            "unpriced": totals.unpriced,
        }
        return json.dumps(record).encode().ljust(_RECORD_BYTES - 1) + b"\n"

    def _decode(self, content: bytes) -> None:
        try:
            record = json.loads(content)
            if record["format_version"] > FORMAT_VERSION:
                raise AdapterError(f"{self._path} was written by a newer bbadapt. Upgrade bbadapt.")
            totals = Totals(
                {account: int(record[account]) for account in _ACCOUNTS},
                {account: int(record.get("turned_away", {}).get(account, 0)) for account in _ACCOUNTS},
                Fraction(record["dollars"]),
                int(record["unpriced"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError):
            raise AdapterError(
                f"The record of spending, {self._path}, is damaged. Restore it, or use another --out. "
                "The replies that you have paid for stay in the cache."
            ) from None
        # An older copy of the file must not undo what this process knows was sent.
        if sum(totals.sent.values()) >= sum(self._totals.sent.values()):
            self._totals = totals
        self._seen = content
