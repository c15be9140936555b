"""Decoding or encoding in threads, in order, a bounded distance ahead of the reader."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..errors import DataError
from .listing import Deferred, Item

T = TypeVar("T")

_WORKERS = min(8, os.cpu_count() or 1)
LOOK_AHEAD = 4 * _WORKERS


def map_images(
    work: Callable[[Any], T], items: Iterable[Item], files_ahead: int = 0
) -> Generator[tuple[Item, T | DataError], None, None]:
    """Each item with `work(source)`, or with the DataError that it raised.

    It reads `files_ahead` further among files, which unlike images in memory hold no full-size pixels.
    """

    def attempt(source: Any) -> T | DataError:
        try:
            return work(source)
        except DataError as error:
            return DataError(str(error))  # without the traceback, whose frames hold the pixels

    pending: deque[tuple[Item, Future[T | DataError]]] = deque()
    pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="bbadapt-images")
    try:
        for item in items:
            pending.append((item, pool.submit(attempt, _fetch(item.source))))
            while len(pending) > LOOK_AHEAD + files_ahead * isinstance(item.source, str):
                first, future = pending.popleft()
                yield first, future.result()
        for item, future in pending:
            yield item, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch(source: Any) -> Any:
    """Runs in the caller's thread: neither data sets nor a PIL image's open file are safe to share."""
    try:
        if isinstance(source, Deferred):
            source = source.fetch(source.index)
        if getattr(source, "tile", None) and hasattr(source, "load"):
            source.load()
    except Exception as error:
        return error
    return source
