"""Samples -> opaque 8-bit sRGB of the adapter's size."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch

from ...core.resize import Resize
from .decoding import Decoding
from .depth import Span, span_of, to_8_bits
from .limits import strips
from .profiles import convert, to_srgb
from .raster import Raster

_CONTRAST = 32  # levels by which a pixel must differ from the ground to show
_SAMPLED = 4096  # visible pixels that are compared with each ground


class Traits(NamedTuple):
    """What a fit needs to know of an image to choose its `Decoding`."""

    span: Span | None  # None for 8 bits
    lost_on: frozenset[int] | None  # the grounds that hide it; None if it is opaque
    from_array: bool
    unused_bands: int


class Rendered(NamedTuple):
    pixels: torch.Tensor  # uint8 size x size x 3
    traits: Traits


def render(raster: Raster, size: int, decoding: Decoding) -> Rendered:
    levels, alpha, span = raster.samples, raster.alpha, None
    if levels.dtype != np.uint8:
        span = span_of(levels, raster.no_data)
        levels = to_8_bits(levels, span, decoding.depth, raster.no_data)
    if alpha is not None and alpha.min() == 255:
        alpha = None
    transform = to_srgb(raster.profile) if decoding.convert_profiles else None

    # Levels that were just made from deeper samples are ours to overwrite.
    rgb = levels if span and levels.shape[2] == 3 else np.empty((*levels.shape[:2], 3), np.uint8)
    for rows in strips(*rgb.shape[:2]):
        strip = levels[rows]
        if raster.premultiplied and alpha is not None:
            strip = (strip.astype(np.uint16) * 255 // alpha[rows].clip(min=1)).clip(max=255)
        _copy(255 - strip if raster.inverted else strip, rgb[rows])
        if transform:
            rgb[rows] = convert(rgb[rows], transform)

    lost_on = None
    if alpha is not None:
        lost_on = _lost_on(rgb, alpha, decoding.grounds)
        _composite(rgb, alpha, ground_for(lost_on, decoding.grounds))
    traits = Traits(span, lost_on, raster.from_array, raster.unused_bands)
    return Rendered(Resize(size)(torch.from_numpy(rgb)[None])[0], traits)


def ground_for(lost_on: Collection[int], grounds: tuple[int, ...]) -> int:
    return next((ground for ground in grounds if ground not in lost_on), grounds[0])


def _copy(levels: np.ndarray, rgb: np.ndarray) -> None:
    if levels.shape == rgb.shape and levels.flags.c_contiguous:
        rgb[:] = levels
        return
    for channel in range(3):  # several times faster than moving three bytes at a time
        rgb[..., channel] = levels[..., channel % levels.shape[2]]


def _lost_on(rgb: np.ndarray, alpha: np.ndarray, grounds: tuple[int, ...]) -> frozenset[int]:
    """The grounds from which more than half of what is visible does not stand out."""
    step = len(strips(*rgb.shape[:2]))
    visible = np.flatnonzero(alpha[::step] > 0)
    rows, columns = np.divmod(visible[:: len(visible) // _SAMPLED + 1], rgb.shape[1])
    colours, weights = rgb[::step][rows, columns].T.astype(np.int16, order="C"), alpha[::step][rows, columns]
    return frozenset(
        ground
        for ground in grounds
        if weights[np.abs(colours - ground).max(0) <= _CONTRAST].sum() > weights.sum() / 2
    )


def _composite(rgb: np.ndarray, alpha: np.ndarray, ground: int) -> None:
    for rows in strips(*rgb.shape[:2]):
        opacity = alpha[rows, :, 0].astype(np.uint16)
        behind = ground * (255 - opacity) + 127
        for channel in range(3):
            rgb[rows, :, channel] = (rgb[rows, :, channel] * opacity + behind) // 255
