"""TIFF as microscopes, scanners and maps have it, read by tifffile."""

import logging
import math
import re
from typing import Any, BinaryIO

import numpy as np

from ...errors import DataError
from .depth import alpha_levels
from .limits import MAX_SAMPLE_BYTES, Reserve, check_size
from .raster import Raster

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_OLD_JPEG = 6
_MOST_BANDS = 16  # in an array that does not say which of its axes is which

# It logs each odd tag, which would be a line on the terminal for every image.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_tiff(file: BinaryIO) -> bool:
    return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_tiff(file: BinaryIO, reserve: Reserve) -> Raster | None:
    """None for what Pillow knows better: palettes, inks, YCbCr and fewer than 8 bits."""
    import tifffile  # only those who have such files wait for it

    file.seek(0)
    # An OME file may name other files, which are not followed.
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        page = tiff.pages.first
        if (
            page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
            or page.compression == _OLD_JPEG
            or not isinstance(page.bitspersample, int)
            or page.bitspersample < 8
        ):
            return None
        if page.dtype is None or page.dtype.kind not in "uif":
            raise DataError("its samples are not real numbers")
        samples, count = _read_bands(tiff, page, reserve)
        extras = list(page.extrasamples)
        kind = next((extra for extra in extras if extra in (_PREMULTIPLIED_ALPHA, _ALPHA)), None)
        alpha = None
        if kind is not None:
            band = count - len(extras) + extras.index(kind)
            alpha, count = alpha_levels(samples[..., band : band + 1]), count - 1
        shown = _shown_bands(page, count)
        tags = page.tags
        return Raster(
            samples[..., : len(shown)] if shown == list(range(len(shown))) else samples[..., shown],
            alpha,
            profile if isinstance(profile := tags.valueof("InterColorProfile"), bytes) else None,
            no_data=_no_data(tags.valueof("GDAL_NODATA"), samples.dtype),
            inverted=tags.valueof("PhotometricInterpretation") == _WHITE_IS_ZERO,
            premultiplied=kind == _PREMULTIPLIED_ALPHA,
            unused_bands=count - len(shown),
        ).upright(tags.valueof("Orientation"))


def _read_bands(tiff: Any, page: Any, reserve: Reserve) -> tuple[np.ndarray, int]:
    """The first plane as H x W x bands, and how many bands the file has."""

    def make_room(height: int, width: int, values: int) -> None:
        check_size(width, height)
        if (size := values * page.dtype.itemsize) > MAX_SAMPLE_BYTES:
            raise DataError(f"its bands are larger than the limit of {MAX_SAMPLE_BYTES >> 30} GiB")
        reserve(max(height * width, size // 4))

    if page.samplesperpixel == 1 and (page.is_imagej or page.is_ome or page.is_shaped):
        series = tiff.series[0]
        axes, shape = series.axes, series.shape
        if axes.endswith("YX") and "C" in axes:  # microscopes store each channel as a page
            count, step = shape[axes.index("C")], math.prod(shape[axes.index("C") + 1 : -2])
            pages = [band * step for band in range(min(count, 3))]
            make_room(page.imagelength, page.imagewidth, 2 * len(pages) * page.size)
            return np.stack([series.asarray(key=index, maxworkers=1) for index in pages], -1), count
        if len(shape) == 3 and shape[2] <= _MOST_BANDS and shape[2] < min(shape[:2]):
            # An H x W x bands array that was saved as it was, which makes a page of each row.
            make_room(shape[0], shape[1], series.size)
            return series.asarray(maxworkers=1), shape[2]
    make_room(page.imagelength, page.imagewidth, page.size)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes x H x W x interleaved samples
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    return samples, samples.shape[2]


def _shown_bands(page: Any, count: int) -> list[int]:
    """Those that GDAL marks as red, green and blue, or else the first three, or else the first."""
    marks = re.findall(r'sample="(\d+)" role="colorinterp">(\w+)<', str(page.tags.valueof("GDAL_METADATA")))
    bands = {colour.lower(): int(band) for band, colour in marks}
    if bands.keys() >= {"red", "green", "blue"}:
        return [bands["red"], bands["green"], bands["blue"]]
    return [0, 1, 2] if count >= 3 else [0]


def _no_data(declared: Any, dtype: np.dtype) -> float | None:
    try:
        value = float(str(declared).replace(",", "."))
    except ValueError:
        # Mapping programs mark gaps with the lowest float, and do not always say so.
        return float(np.finfo(dtype).min) if dtype.kind == "f" else None
    if dtype.kind != "f":
        return value
    # The text of the extremes is often rounded, to a number that the type would hold as another.
    lowest, highest = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return next((end for end in (lowest, highest) if math.isclose(value, end, rel_tol=1e-5)), value)
