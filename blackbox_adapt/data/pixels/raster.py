"""An image's samples as its file or array holds them."""

from typing import Any, NamedTuple

import numpy as np

# EXIF orientation -> whether rows and columns trade places, and which axes are then reversed.
_TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


class Raster(NamedTuple):
    samples: np.ndarray  # H x W x 1 or 3, of any number type
    alpha: np.ndarray | None = None  # H x W x 1, uint8
    profile: bytes | None = None  # ICC
    no_data: float | None = None  # the sample that marks a gap
    inverted: bool = False  # zero is white
    premultiplied: bool = False  # by alpha
    unused_bands: int = 0
    from_array: bool = False

    def upright(self, orientation: Any) -> "Raster":
        if orientation not in _TURNS:
            return self
        swap, reverse = _TURNS[orientation]

        def turned(array: np.ndarray) -> np.ndarray:
            return np.flip(array.swapaxes(0, 1) if swap else array, reverse)

        alpha = None if self.alpha is None else turned(self.alpha)
        return self._replace(samples=turned(self.samples), alpha=alpha)
