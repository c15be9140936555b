"""Scaling samples of more than 8 bits.

One scale serves a whole task. Stretching each image by itself would erase brightness, which may be what
tells the classes apart; dividing by 65535 would turn a 12-bit camera's images black.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from .limits import strips

Depth = dict[str, list[float]]  # "integer" or "float" -> the values shown as black and as white

_OVERSHOOT = 0.05  # of the range; resampling leaves float images slightly outside theirs
_OUTLIERS = 0.01  # the share of samples, such as hot pixels, that may lie further out


class Span(NamedTuple):
    """The kind and the extremes of one image's samples."""

    kind: str
    low: float
    high: float


class OutOfRange(DataError):
    """The image is sound, but its values do not fit the scale of the training images."""


def span_of(samples: np.ndarray, no_data: float | None = None) -> Span:
    ends = []
    for rows in strips(*samples.shape[:2]):
        real = samples[rows]
        if (gaps := _gaps(real, no_data)).any():
            real = real[~gaps]
        if real.size:
            ends += [float(real.min()), float(real.max())]
    if not ends:
        raise DataError("every pixel is marked as missing, or is not a number")
    return Span("float" if samples.dtype.kind == "f" else "integer", min(ends), max(ends))


def choose_depth(spans: Iterable[Span]) -> Depth | None:
    """The narrowest usual range that holds them all, so that another draw of images gives the same one."""
    spans = list(spans)
    depth = {}
    for kind in sorted({span.kind for span in spans}):
        low = min(span.low for span in spans if span.kind == kind)
        high = max(span.high for span in spans if span.kind == kind)
        depth[kind] = _usual_range(Span(kind, low, high))
    return depth or None


def scale_of(span: Span, depth: Depth | None) -> list[float]:
    """Where `depth` has no scale for this kind of sample, the image gets the usual range that holds it."""
    return (depth or {}).get(span.kind) or _usual_range(span)


def to_8_bits(
    samples: np.ndarray, span: Span, depth: Depth | None, no_data: float | None = None
) -> np.ndarray:
    """Gaps become 0."""
    black, white = scale_of(span, depth)
    levels = np.empty(samples.shape, np.uint8)
    outliers = 0
    for rows in strips(*samples.shape[:2]):
        with np.errstate(over="ignore"):
            unit = (samples[rows].astype(np.float32) - black) / (white - black)
        if no_data is not None:
            unit[samples[rows] == no_data] = 0
        outliers += int((np.isfinite(unit) & (np.abs(unit - 0.5) > 0.501 + _OVERSHOOT)).sum())
        levels[rows] = np.rint(np.nan_to_num(unit).clip(0, 1) * 255)
    if outliers > _OUTLIERS * samples.size:
        raise OutOfRange(
            f"its values run from {span.low:g} to {span.high:g}, but the adapter was fitted on {black:g} to "
            f"{white:g}; rescale the image, or fit again with images like it"
        )
    return levels


def alpha_levels(alpha: np.ndarray) -> np.ndarray:
    return alpha if alpha.dtype == np.uint8 else to_8_bits(alpha, span_of(alpha), None)


def _gaps(samples: np.ndarray, no_data: float | None) -> np.ndarray:
    gaps = ~np.isfinite(samples)
    return gaps if no_data is None else gaps | (samples == no_data)


def _usual_range(span: Span) -> list[float]:
    slack = _OVERSHOOT if span.kind == "float" else 0
    white = _ceiling(span.high / (1 + slack), span.kind)
    black = -_ceiling(-span.low / (1 + slack), span.kind) if span.low < -slack * white else 0
    return [black, white]


def _ceiling(value: float, kind: str) -> float:
    if kind == "integer" or value > 64:
        bits = max(8, math.ceil(max(value, 0)).bit_length())
        return 2 ** (bits + bits % 2) - 1  # sensors have 8, 10, 12, 14 or 16 bits
    return 1 if value <= 0 or 1 / 16 < value <= 1 else 2 ** math.ceil(math.log2(value))
