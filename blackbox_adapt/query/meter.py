"""The record of spending, and the caps on it."""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Literal, TypeAlias

import portalocker

from ..core.paths import write_atomically
from ..errors import AdapterError, BbadaptError, CapReached, UsageError

Account: TypeAlias = Literal["learn", "score"]
FORMAT_VERSION = 1
# The file is one disk sector, overwritten in place: that is atomic, and needs no free space.
_RECORD_BYTES = 512


def _exact(dollars: float) -> Fraction:
    """The decimal that the user typed, so that $0.30 buys three images at $0.10."""
    if not math.isfinite(dollars) or dollars < 0:
        raise UsageError(f"A price or maximum cost must be a finite number of at least 0, not {dollars}.")
    return Fraction(str(dollars))


def affordable(max_cost: float | None, price: float | None) -> int | None:
    """The images that `max_cost` buys; None if it sets no limit."""
    if max_cost is None:
        return None
    if price is None:
        raise UsageError("--max-cost needs a price, and this provider's is unknown. Add -o price=USD.")
    cap, each = _exact(max_cost), _exact(price)
    return cap // each if each else None


class Meter:
    """Counts every image before it leaves. `budget` caps "learn"; `max_cost` caps it and "score" together.

    With `path`, the counts outlive the process, and meters that share the file share the caps.
    """

    def __init__(
        self,
        *,
        price: float | None,
        budget: int | None = None,
        max_cost: float | None = None,
        path: Path | str | None = None,
    ) -> None:
        affordable(max_cost, price)
        self.price, self.budget, self.max_cost = price, budget, max_cost
        self._price = None if price is None else _exact(price)
        self._max_cost = None if max_cost is None else _exact(max_cost)
        self._path = None if path is None else Path(path)
        self._sent = {"learn": 0, "score": 0}
        # Dollars are recorded as they are spent, so that resuming at another price rewrites no history.
        self._dollars = Fraction(0)
        self._unpriced = 0
        self._seen: bytes | None = None
        self._lock = threading.Lock()
        with self._current():
            pass  # A damaged record is refused at once.

    def sent(self, account: Account) -> int:
        with self._current():
            return self._sent[account]

    @property
    def cost(self) -> float | None:
        """US dollars spent on both accounts; None if the price is unknown."""
        with self._current():
            return None if self._price is None else float(self._spent(self._price))

    def room(self, account: Account) -> int | None:
        """The images that may still be sent; None is unlimited."""
        with self._current():
            return min(self._rooms(account).values(), default=None)

    def require(self, account: Account, images: int, *, keep: int = 0) -> None:
        """Raise `CapReached` unless `images` can be sent with `keep` to spare."""
        with self._current():
            self._require(account, images, keep)

    def charge(self, account: Account, images: int, *, keep: int = 0, durable: bool = True) -> None:
        """Count `images` or raise `CapReached`. The count survives a kill; if `durable`, a power cut too."""
        try:
            with self._current(writing=True):
                self._require(account, images, keep)
                self._sent[account] += images
                if self._price is None:
                    self._unpriced += images
                else:
                    self._dollars += images * self._price
                if self._path:
                    with self._path.open("r+b", buffering=0) as file:
                        file.write(record := self._encode())
                    self._seen = record
            if self._path and durable:
                # Outside the lock, so that concurrent requests wait for the disk together.
                with self._path.open("r+b", buffering=0) as file:
                    os.fsync(file.fileno())
        except OSError as error:
            raise BbadaptError(
                f"Cannot record spending in {self._path} ({error.strerror}), so nothing more is sent. "
                "Free some disk space or make the folder writable, then run the same command again."
            ) from error

    def _spent(self, price: Fraction) -> Fraction:
        return self._dollars + self._unpriced * price

    def _rooms(self, account: Account) -> dict[str, int]:
        if account not in self._sent:
            raise UsageError(f"Unknown account {account!r}. Use 'learn' or 'score'.")
        rooms = {}
        if account == "learn" and self.budget is not None:
            rooms["--budget"] = max(0, self.budget - self._sent["learn"])
        if self._max_cost is not None and self._price:
            rooms["--max-cost"] = max(0, (self._max_cost - self._spent(self._price)) // self._price)
        return rooms

    def _require(self, account: Account, images: int, keep: int) -> None:
        for cap, room in self._rooms(account).items():
            if images > (left := max(0, room - max(0, keep))):
                raise CapReached(
                    f"{cap} leaves room for {left:,} more images, and the next step needs {images:,}. "
                    "Raise it and run the same command again."
                )

    @contextmanager
    def _current(self, writing: bool = False) -> Iterator[None]:
        """Hold the record, up to date with other processes. No file is made before the first charge."""
        with self._lock:
            if self._path is None or not (writing or self._changed(self._path)):
                yield
                return
            if self._seen is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            # Taken for every request, where a FileLock would cost as much as the rest of the query layer.
            with Path(f"{self._path}.lock").open("ab", buffering=0) as lock:
                portalocker.lock(lock, portalocker.LOCK_EX)
                if not self._path.exists():
                    write_atomically(self._path, self._encode())
                if (content := self._path.read_bytes()) != self._seen:
                    self._decode(content)
                yield

    def _changed(self, path: Path) -> bool:
        """Whether another meter has written."""
        return path.exists() and path.read_bytes() != self._seen

    def _encode(self) -> bytes:
        record = {
            "format_version": FORMAT_VERSION,
            **self._sent,
            "dollars": str(self._dollars),
            "unpriced": self._unpriced,
        }
        return json.dumps(record).encode().ljust(_RECORD_BYTES - 1) + b"\n"

    def _decode(self, content: bytes) -> None:
        try:
            record = json.loads(content)
            if record["format_version"] > FORMAT_VERSION:
                raise AdapterError(f"{self._path} was written by a newer bbadapt. Upgrade bbadapt.")
            self._sent = {account: max(sent, int(record[account])) for account, sent in self._sent.items()}
            self._dollars = max(self._dollars, Fraction(record["dollars"]))
            self._unpriced = max(self._unpriced, int(record["unpriced"]))
            self._seen = content
        except (ValueError, KeyError, TypeError, ArithmeticError):
            raise AdapterError(
                f"The record of spending, {self._path}, is damaged. Restore it, or use another --out."
            ) from None
