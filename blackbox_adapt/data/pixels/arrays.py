"""Arrays and tensors, which do not say how they are laid out or scaled."""

import math
from typing import Any

import numpy as np

from ...errors import DataError
from .depth import Span, alpha_levels
from .limits import Reserve, check_size
from .raster import Raster

_DEVIATIONS = 8  # no usual mean and deviation take a pixel further from zero
_SLACK = 0.05


def from_array(array: np.ndarray, reserve: Reserve) -> Raster:
    if array.dtype.kind not in "buif":
        raise DataError(f"an array of {array.dtype} is not an image")
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        hint = "; if it is flattened, reshape it" if array.ndim == 1 else ""
        raise DataError(
            f"an image is H x W, H x W x C or C x H x W with 1 to 4 channels, not {array.shape}{hint}"
        )
    check_size(array.shape[1], array.shape[0])
    reserve(array.shape[0] * array.shape[1])
    if array.dtype == bool:
        array = array.astype(np.uint8) * 255
    if array.shape[2] % 2:
        return Raster(array, from_array=True)
    return Raster(array[..., :-1], alpha_levels(array[..., -1:]), from_array=True)


def check_scale(span: Span, fitted: list[float] | None) -> None:
    """Refuse floats that have been prepared for some model. `fitted` is the training images' range."""
    if span.kind != "float":
        return
    bytes_expected = fitted is not None and fitted[0] == 0 and fitted[1] >= 255
    negative = -_DEVIATIONS <= span.low < -_SLACK and span.high <= _DEVIATIONS
    # A bright image stays above the mean, and so below 3 deviations.
    if (fitted is None and (negative or 1 + _SLACK < span.high <= 3)) or (bytes_expected and negative):
        raise DataError(
            f"values from {span.low:.3g} to {span.high:.3g} look normalised by a mean and deviation; "
            "give the images before that step, as 0 to 255 or as 0 to 1"
        )
    if fitted and bytes_expected and 0 < span.high <= 1:
        raise DataError(
            f"its values end at {span.high:.3g}, but the other images run from 0 to {fitted[1]:g}"
        )


def check_lone_array(array: Any) -> None:
    """Refuse an array that is given by itself, and may as well be several images as one."""
    shape = tuple(array.shape)
    if len(shape) == 2 and _looks_flattened(array):
        several = f"{shape[0]:,} flattened images, reshape it to N x H x W or N x H x W x C"
    elif len(shape) == 3 and shape[0] in (2, 4) and shape[2] > 4 and array[-1].min() != array[-1].max():
        several = f"{shape[0]} grey images, pass list(array)"
    else:
        return
    raise DataError(
        f"an array of shape {shape} could be one image or several. If it is {several}; "
        "if it is one image, pass [array]"
    )


def _looks_flattened(array: Any) -> bool:
    rows, length = array.shape
    squares = any(length == channels * math.isqrt(length // channels) ** 2 for channels in (1, 3, 4))
    if rows == length or length < 16 or not rows or not (squares or length >= 4 * rows):
        return False
    if rows < 16:
        return True
    # In a picture, a row is far more like the next one than like one half the picture away.
    values = np.array(array[:, :: max(1, length // 64)].tolist(), float)
    near, far = (np.abs(values - np.roll(values, shift, 0)).mean() for shift in (1, rows // 2))
    return bool(near > 0.6 * far)
