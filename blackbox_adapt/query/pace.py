"""A smooth rate limit, shared by the processes of one machine."""

from __future__ import annotations

import gc
import hashlib
import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyrate_limiter import Rate, RateItem, SQLiteBucket

from ..core.paths import cache_dir
from ..errors import UsageError
from .store import explained, remove

# Requests take unequal times to arrive, so a second here is a little longer than the server's.
_SECOND_MS = 1030
#: The gaps between requests, as shares of even ones. The first is a little short, so that late wake-ups cost
#: no throughput. The second makes up for a pause, such as the one between two training steps.
_STEADY_GAP, _HURRIED_GAP = 0.9, 0.5
_LONGEST_HURRY_SECONDS = 0.5
_LEAK_EVERY_MS = 10_000
_WARM_UP_SECONDS = 2


def _full_collections() -> int:
    return gc.get_stats()[-1]["collections"]


class Pacer:
    """Admits `rate` images a second to the service `name`, in batches of up to `self.max_batch`."""

    def __init__(self, name: str, rate: float, max_batch: int) -> None:
        if not (math.isfinite(rate) and rate > 0):
            raise UsageError(f"The rate must be a positive number of images a second, not {rate}.")
        limit = max(1, math.floor(rate))
        window = math.ceil(_SECOND_MS * limit / rate)
        # Batches that do not add up to the limit would leave part of every second unused.
        sizes = range(max(1, min(max_batch, limit // 2)), 0, -1)
        self.max_batch = next(size for size in sizes if limit % size <= limit / 50)
        # A short window spreads the second out.
        self._burst = burst = self.max_batch * max(1, limit // (20 * self.max_batch))
        self._steady, self._hurried = (
            [Rate(burst, int(gap * window * burst / limit)), Rate(limit, window)]
            if burst < limit
            else [Rate(limit, window)]
            for gap in (_STEADY_GAP, _HURRIED_GAP)
        )
        self._admitted_at: float | None = None
        self._hurry_until = 0.0
        self._collections = _full_collections()
        self._folder = cache_dir() / "rates"
        with explained(self._folder):
            self._path = self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.sqlite"
            try:
                self._bucket = self._open()
            except (sqlite3.DatabaseError, FileExistsError):
                self._bucket = self._open(anew=True)
        # One thread waits on the bucket and the others on it, rather than all polling the file.
        self._turn = threading.Lock()
        self._leaked_at = 0
        self._warm = threading.Event()

    def _open(self, *, anew: bool = False) -> SQLiteBucket:
        """The file holds only the last second's requests, so a damaged one is simply replaced."""
        if anew:
            for path in self._folder.glob(f"{self._path.name}*") if self._folder.is_dir() else [self._folder]:
                remove(path)
        self._folder.mkdir(exist_ok=True)
        return SQLiteBucket.init_from_file(self._steady, db_path=str(self._path), use_file_lock=True)

    @contextmanager
    def slot(self, images: int, stop: threading.Event) -> Iterator[None]:
        """Enter when `images` may leave, or when `stop` is set, and make the request inside.

        The first request goes alone. It is delayed by imports, credentials and name lookups, and
        those admitted meanwhile would pile up behind it and arrive as one burst.
        """
        with self._turn, explained(self._folder):
            first = self._admitted_at is None
            if self._admitted_at is not None:
                # Twice the pace, for as long as nobody was waiting for a turn, makes up for just that time.
                now = time.monotonic()
                pause = min(now - self._admitted_at, _LONGEST_HURRY_SECONDS)
                self._hurry_until = max(self._hurry_until, now + pause)
                if not self._warm.wait(_WARM_UP_SECONDS):
                    self._warm.set()
            self._wait_for_room(images, stop)
            self._admitted_at = time.monotonic()
        try:
            yield
            if first:
                # It may have arrived only now, so it counts in this second too. That is best effort:
                # its reply is paid for and not yet stored.
                with suppress(OSError, sqlite3.Error):
                    self._take(images)
        finally:
            self._warm.set()

    def _wait_for_room(self, images: int, stop: threading.Event) -> None:
        owed = [images]
        while owed and not stop.is_set():
            # With torch loaded, a full garbage collection stops every thread for a fifth of a second.
            # The requests admitted just before it leave only now, so they count in this second too.
            if (collections := _full_collections()) != self._collections:
                self._collections = collections
                owed.append(self._burst)
            try:
                delay = self._take(owed[-1])
            except sqlite3.DatabaseError:
                self._bucket = self._open(anew=True)
                delay = self._take(owed[-1])
            if delay:
                stop.wait(delay)
            else:
                owed.pop()

    def _take(self, images: int) -> float:
        """Take room for `images` and return 0, or return the seconds until there may be some."""
        with self._bucket.lock:
            self._bucket.rates = self._hurried if time.monotonic() < self._hurry_until else self._steady
            now = self._bucket.now()
            if now - self._leaked_at > _LEAK_EVERY_MS:
                self._bucket.leak(now)
                self._leaked_at = now
            item = RateItem("image", self._bucket.now(), images)
            if self._bucket.put(item):
                return 0
            delay = self._bucket.waiting(item)
        return max(1, delay if isinstance(delay, int) else 0) / 1000

    def close(self) -> None:
        self._bucket.close()
