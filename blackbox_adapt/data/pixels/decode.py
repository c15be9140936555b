"""Which reader an image goes to, and the reader for most formats: Pillow."""

import io
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
import torch
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from ...errors import DataError
from .arrays import from_array
from .decoding import Decoding
from .jpeg import with_end_marker
from .limits import Reserve, check_size, strips
from .profiles import to_srgb
from .raster import Raster
from .tiff import is_tiff, read_tiff

# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")

pillow_heif.register_heif_opener()
# Slide scanners write profiles of several megabytes. Pillow's limit on a file's text in all still holds.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# glibc keeps freed blocks of up to 32 MiB for the thread that had them, so each would keep a whole image.
Image.core.set_block_size(max(Image.core.get_block_size(), 64 * 2**20))


def decode(source: Any, decoding: Decoding, draft: int | None, reserve: Reserve) -> Raster:
    """Upright samples. A JPEG may be decoded smaller, down to `draft` pixels a side."""
    if isinstance(source, Exception):
        raise source
    if isinstance(source, dict) and source.keys() == {"bytes", "path"}:  # Hugging Face, not decoded
        source = source["bytes"] or source["path"]
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        with _open(source) as file:
            return _from_file(file, decoding, draft, reserve)
    if isinstance(source, Image.Image):
        check_size(*source.size)
        reserve(source.width * source.height)
        return _from_pillow(source).upright(_orientation(source))
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if isinstance(source, np.ndarray | list):
        return from_array(np.asarray(source), reserve)
    raise DataError(f"expected a path, PIL image, array or tensor, not {type(source).__name__}")


def _open(source: Any) -> BinaryIO:
    if not isinstance(source, str | os.PathLike):
        return io.BytesIO(source)
    path = Path(source)
    if not path.stat().st_size:  # true of pipes and devices too, which would never end
        raise DataError("the file is empty")
    return path.open("rb")


def _from_file(file: BinaryIO, decoding: Decoding, draft: int | None, reserve: Reserve) -> Raster:
    tiff = is_tiff(file)
    if tiff and decoding.tiff_reader == "tifffile" and (raster := read_tiff(file, reserve)):
        return raster
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if tiff and (raster := read_tiff(file, reserve)):
            return raster
        raise
    check_size(*image.size)
    if image.format in ("JPEG", "MPO"):
        return _from_jpeg(file, image, draft, reserve)
    reserve(image.width * image.height)
    layout = _layout(image)
    image.load()
    orientation = _orientation(image)
    if layout.startswith(("RGB;16", "RGBA;16", "RGBX;16", "LA;16")):
        return _from_16_bit_colour(file, image, layout).upright(orientation)
    if layout in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow widens these samples to 8 bits, but not always the value that marks transparency.
        top = 2 ** int(layout[-1]) - 1
        image.info["transparency"] = (image.info["transparency"] & top) * (255 // top)
    return _from_pillow(image).upright(orientation)


def _from_jpeg(file: BinaryIO, image: Image.Image, draft: int | None, reserve: Reserve) -> Raster:
    whole = image.width * image.height
    if draft:
        image.draft(None, (draft, draft))
    # A progressive file's coefficients are all held, however small it is decoded.
    reserve(whole if image.info.get("progressive") else image.width * image.height)
    try:
        image.load()
    except OSError:
        file.seek(0)
        if not (mended := with_end_marker(file.read(), draft)):
            raise
        image = mended
    return _from_pillow(image).upright(_orientation(image))


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show such a file as it is stored
        return None


def _layout(image: ImageFile.ImageFile) -> str:
    """How the file stores a pixel: Pillow's "raw mode"."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    args = image.tile[0].args
    return str(args[0] if isinstance(args, tuple) else args)


def _from_16_bit_colour(file: BinaryIO, image: Image.Image, layout: str) -> Raster:
    """Pillow keeps only high bytes, 16 levels of 12-bit data. Told the other byte order, it gives the low."""
    grey = layout.startswith("LA")
    order = sys.byteorder[0].upper() if layout.endswith("N") else layout[-1]
    swapped = "RGBA" if grey else layout[:-1] + ("L" if order == "B" else "B")
    samples = np.zeros((image.height, image.width, 3), np.uint16)
    alpha = np.array(image.getchannel("A"))[..., None] if image.mode == "RGBA" else None
    for rows in strips(image.height, image.width):
        samples[rows] = np.asarray(_strip(image, rows))[..., :3].astype(np.uint16) << 8
    image.im = Image.new("L", (1, 1)).im  # frees the high bytes; closing would close the file too
    again = Image.open(file, formats=_FORMATS)
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    for rows in strips(*samples.shape[:2]):
        samples[rows] |= np.asarray(_strip(again, rows))[..., slice(1, 2) if grey else slice(3)]
    return Raster(samples, _colour_key(image, samples) if alpha is None else alpha, _profile(image))


def _colour_key(image: Image.Image, samples: np.ndarray) -> np.ndarray | None:
    if "transparency" not in image.info:
        return None
    return (samples != image.info["transparency"]).any(2, keepdims=True).astype(np.uint8) * 255


def _from_pillow(image: Image.Image) -> Raster:
    profile = _profile(image)
    if image.mode.startswith(("I", "F")):
        samples = _as_array(image, image.mode)
        return Raster(samples, _colour_key(image, samples), profile)
    if image.has_transparency_data:
        samples = _as_array(image, "RGBA")
        return Raster(samples[..., :3], samples[..., 3:], profile)
    if image.mode == "CMYK" and (transform := to_srgb(profile)) and transform.input_mode == "CMYK":
        return Raster(_as_array(transform.apply(image), "RGB"))
    return Raster(_as_array(image, "RGB"), None, profile)


def _profile(image: Image.Image) -> bytes | None:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) else None


def _as_array(image: Image.Image, mode: str) -> np.ndarray:
    """H x W x channels. Converting a large image whole would take several copies of it."""

    def converted(part: Image.Image) -> np.ndarray:
        return np.atleast_3d(np.asarray(part if part.mode == mode else part.convert(mode)))

    first, *others = strips(image.height, image.width)
    if not others:
        return converted(image)
    top = converted(_strip(image, first))
    array = np.empty((image.height, *top.shape[1:]), top.dtype)
    array[first] = top
    for rows in others:
        array[rows] = converted(_strip(image, rows))
    return array


def _strip(image: Image.Image, rows: slice) -> Image.Image:
    return image.crop((0, rows.start, image.width, rows.stop))
