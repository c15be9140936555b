"""Decoding or encoding in threads, in order, a bounded distance ahead of the reader."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from PIL import Image

from ..errors import DataError
from .listing import Deferred, Item
from .objects import is_file_object, read_file_object

T = TypeVar("T")

_WORKERS = min(8, os.cpu_count() or 1)
LOOK_AHEAD = 4 * _WORKERS
_BYTES_AHEAD = 2**28  # of images that arrive in memory, such as a data set's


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
            return type(error)(str(error))  # without the traceback, whose frames hold the pixels

    pending: deque[tuple[Item, Future[T | DataError], int]] = deque()
    held = 0
    pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="bbadapt-images")
    try:
        for item in items:
            source = _fetch(item.source)
            pending.append((item, pool.submit(attempt, source), _bytes_held(source)))
            held += pending[-1][2]
            del source
            while (
                len(pending) > LOOK_AHEAD + files_ahead * isinstance(item.source, str) or held > _BYTES_AHEAD
            ):
                first, future, size = pending.popleft()
                held -= size
                yield first, future.result()
        for item, future, _ in pending:
            yield item, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch(source: Any) -> Any:
    """Runs in the caller's thread: data sets, file objects and a PIL image's file are not safe to share."""
    try:
        if isinstance(source, Deferred):
            source = source.fetch(source.index)
        if is_file_object(source):
            return read_file_object(source)
        if getattr(source, "tile", None) and hasattr(source, "load"):
            source.load()
    except Exception as error:
        return error
    return source


def _bytes_held(source: Any) -> int:
    if isinstance(source, Image.Image):
        return 4 * math.prod(source.size)
    return len(source) if isinstance(source, bytes) else getattr(source, "nbytes", 0)
