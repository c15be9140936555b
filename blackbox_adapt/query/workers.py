"""Threads that a hung request cannot make the program wait for, as it must for an executor's."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue


class Workers:
    """Up to `most` daemon threads. They last, because each keeps a connection to the cache."""

    def __init__(self, most: int) -> None:
        self._most, self._started, self._unfinished = most, 0, 0
        self._tasks: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None], future: Future[None]) -> None:
        """`task` must not raise. The caller makes `future`, so that Ctrl-C here cannot lose track of it."""
        with self._lock:
            self._unfinished += 1
            if self._started < min(self._most, self._unfinished):
                self._started += 1
                threading.Thread(target=self._work, name="bbadapt-query", daemon=True).start()
        self._tasks.put((task, future))

    def close(self) -> None:
        for _ in range(self._started):
            self._tasks.put(None)

    def _work(self) -> None:
        while item := self._tasks.get():
            task, future = item
            if future.set_running_or_notify_cancel():
                task()
                future.set_result(None)
            with self._lock:
                self._unfinished -= 1
            del item, task, future  # They hold the call's images.
