"""How large an image may be, and how many pixels are decoded at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...errors import DataError

MAX_PIXELS = 175_000_000  # just under where Pillow itself refuses
MAX_SIDE = 65_535
MAX_SAMPLE_BYTES = 2 * 2**30
SIZE_LIMITS = f"the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side"
_STRIP_PIXELS = 2**20

#: Waits until this many more pixels fit in memory. A decoder calls it once, when it has read the header.
Reserve = Callable[[int], None]


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise DataError(f"{width:,} x {height:,} pixels is larger than {SIZE_LIMITS}")
    if not width * height:
        raise DataError("has no pixels")


def strips(height: int, width: int) -> list[slice]:
    """Runs of rows to work on in turn, so that no intermediate result is as large as the image."""
    step = max(1, _STRIP_PIXELS // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


class PixelAllowance:
    """Shared by every thread that decodes: small images go side by side, and the largest go alone."""

    def __init__(self, pixels: int) -> None:
        self._total = self._free = pixels
        self._returned = threading.Condition()
        self._queue = threading.Lock()  # so that small images cannot overtake a large one for ever

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        pixels = min(pixels, self._total)
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._returned:
                self._free += pixels
                self._returned.notify()


IN_FLIGHT = PixelAllowance(MAX_PIXELS)
